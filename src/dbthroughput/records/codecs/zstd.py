"""Zstandard frames."""

import sys

from dbthroughput.records.codec import Compression, Decompressor


class ZstdCodec(Compression):
    title, first_bytes = "zstd", b"\x28"

    def could_be(self, value: bytes) -> bool:
        return value.startswith(b"\x28\xb5\x2f\xfd")

    def decompressor(self) -> Decompressor:
        # Only now, since a Python can be built without it.
        if sys.version_info >= (3, 14):
            from compression.zstd import ZstdDecompressor
        else:
            from backports.zstd import ZstdDecompressor
        return ZstdDecompressor()


CODEC = ZstdCodec()
