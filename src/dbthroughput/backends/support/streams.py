"""Reads a file that is gzip or zlib as a whole."""

import os
import zlib
from pathlib import Path

from dbthroughput.backends.faults import Fault

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_READ_BYTES, _PIECE_BYTES = 64 << 10, 256 << 10
_BYTES_TO_DETECT_BY = 4096


def compression_of(start: bytes) -> str | None:
    """Judges by the first bytes. A plain file can start like this by chance."""
    if start.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    is_zlib = start and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    return "zlib" if is_zlib else None


def start_of(path: Path) -> bytes:
    """Returns the first bytes of a file, and none of a folder."""
    if not path.is_file():
        return b""
    with path.open("rb", buffering=0) as file:
        return file.read(_BYTES_TO_DETECT_BY)


def decompressed_start(start: bytes) -> bytes:
    """Returns nothing if it is not compressed."""
    try:
        return zlib.decompressobj(_GZIP_OR_ZLIB).decompress(start, _BYTES_TO_DETECT_BY)
    except zlib.error:
        return b""


class Stream:
    """The file may be several streams, one after another, with zeros between them."""

    def __init__(self, path: Path, readahead: bool) -> None:
        self._file = path.open("rb", buffering=0)
        if not readahead:
            os.posix_fadvise(self._file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
        self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
        self._pending = b""
        self._given = 0

    def read(self) -> bytes:
        """Returns the next piece, or nothing at the true end."""
        while True:
            self._pending = self._pending or self._file.read(_READ_BYTES)
            was_dry = not self._pending
            if self._decompressor.eof:
                if was_dry:
                    return b""
                self._pending = self._pending.lstrip(b"\0")
                if not self._pending:
                    continue
                self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)
            if piece := self._decompress():
                return piece
            if was_dry and not self._decompressor.eof:
                raise Fault("the compressed file is truncated; restore it from a good copy")

    @property
    def expansion(self) -> float:
        """It is the ratio so far."""
        return self._given / max(1, self._file.tell() - len(self._pending))

    def close(self) -> None:
        self._file.close()

    def _decompress(self) -> bytes:
        decompressor = self._decompressor
        try:
            piece = decompressor.decompress(self._pending, _PIECE_BYTES)
        except zlib.error as error:
            raise Fault(
                f"the compressed file is damaged before offset {self._file.tell():,} ({error}); "
                "restore it from a good copy"
            ) from None
        self._pending = decompressor.unused_data or decompressor.unconsumed_tail
        self._given += len(piece)
        return piece
