"""gzip files."""

import zlib

from dbthroughput.records.codec import Compression, Decompressor

_GZIP_FRAMING = 16


class GzipCodec(Compression):
    title, first_bytes = "gzip", b"\x1f"

    def could_be(self, value: bytes) -> bool:
        return value.startswith(b"\x1f\x8b\x08")

    def decompressor(self) -> Decompressor:
        return zlib.decompressobj(_GZIP_FRAMING + zlib.MAX_WBITS)


CODEC = GzipCodec()
