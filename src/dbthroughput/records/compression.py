"""The base of the codecs that turn bytes into more bytes."""

from abc import abstractmethod
from typing import Protocol

from dbthroughput.records.codec import Codec, Description
from dbthroughput.records.sample import Sample, Size, Undecodable, WrongKind

MAX_DECOMPRESSED_BYTES = 512 << 20
TOO_LARGE = "it decompresses to over 512 MiB, which is the limit"


class Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


class Compression(Codec):
    @abstractmethod
    def decompressor(self) -> Decompressor: ...

    def most_bytes_from(self, compressed_bytes: int) -> int:
        return MAX_DECOMPRESSED_BYTES

    def load(self, value: bytes) -> bytes:
        """A value may be several streams, one after another."""
        pieces, room, rest = [], MAX_DECOMPRESSED_BYTES, value
        while True:
            decompressor = self.decompressor()
            try:
                piece = decompressor.decompress(
                    rest, min(room, self.most_bytes_from(len(rest))) + 1
                )
            except Exception as error:  # each library has its own class
                if not (value and value[0] in self.first_bytes and self.could_be(value)):
                    raise WrongKind(f"it is not {self.title}") from None
                raise Undecodable(f"the {self.title} data is damaged ({error})") from None
            if (room := room - len(piece)) < 0:
                raise Undecodable(TOO_LARGE)
            if not decompressor.eof:
                raise Undecodable(f"the {self.title} data is cut short")
            pieces.append(piece)
            if not (rest := decompressor.unused_data):
                return b"".join(pieces)

    def decode(self, value: bytes, size: Size | None) -> Sample:
        if size:
            raise Undecodable(f"--resize needs an image; try --decode {self.title}+auto")
        return Sample(self.load(value))

    def describe(self, value: bytes) -> Description:
        return Description(self.title)
