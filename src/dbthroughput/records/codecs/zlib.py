"""zlib streams."""

import zlib

from dbthroughput.records.codec import Compression, Decompressor


class ZlibCodec(Compression):
    title, first_bytes = "zlib", b"x"

    def could_be(self, value: bytes) -> bool:
        return value.startswith((b"x\x01", b"x\x5e", b"x\x9c", b"x\xda"))  # by level

    def decompressor(self) -> Decompressor:
        return zlib.decompressobj()


CODEC = ZlibCodec()
