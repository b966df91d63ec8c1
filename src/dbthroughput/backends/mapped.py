"""The base of the formats that are one file of records, which we map and parse ourselves."""

import mmap
import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends.contract import READAHEAD, Backend, BackendOption
from dbthroughput.backends.cursor import Cursor
from dbthroughput.backends.faults import Fault

Content = bytes | mmap.mmap

_LARGE_VALUE_BYTES = 64 << 10


class MappedFileBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {"readahead": READAHEAD}

    def open(self) -> None:
        if self.path.is_dir():
            raise Fault("not a database of this type, which is one file: this is a folder")
        self._content = self._map(self.options["readahead"] == "on")

    def _map(self, readahead: bool) -> Content:
        if not self.path.stat().st_size:  # an empty file cannot be mapped
            return b""
        with self.path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if not readahead:
            mapping.madvise(mmap.MADV_RANDOM)
        return self.resources.enter_context(mapping)

    def _map_for_listing(self) -> Content:
        """Between large values, readahead would fetch the whole file for a few keys."""
        return self._map(readahead=not self._has_large_values())

    def _has_large_values(self) -> bool:
        first = next(iter(self._open_table("").records()), (b"", b""))
        return len(first[1]) >= _LARGE_VALUE_BYTES

    def _why_keys_fetch_values(self, table: str) -> str | None:
        if not self._has_large_values():
            return "they share their pages with the keys"
        if self.options["readahead"] == "on":
            return "readahead brings them in with the keys, unless you give --readahead off"
        return None

    def open_cursor(self, table: str) -> Cursor:
        return Cursor.over(self._open_table(table).records)

    @classmethod
    def _explain_crash(cls, path: Path, options: Mapping[str, str], started: float) -> str:
        return "the file shrank while it was being read, or its storage failed"


def write_new_file(path: Path, pieces: Iterable[bytes]) -> None:
    with path.open("xb", buffering=1 << 20) as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def locator_at(offset: int) -> bytes:
    """Keys may repeat in these formats, so a record is found by its offset."""
    return offset.to_bytes(8, sys.byteorder)


def offset_in(locator: bytes | None) -> int:
    return int.from_bytes(locator or b"", sys.byteorder)
