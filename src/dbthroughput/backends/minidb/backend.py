"""The minidb backend."""

import mmap
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends.contract import READAHEAD, Backend, BackendOption
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.minidb.format import HEADER, Content, encode_record
from dbthroughput.backends.minidb.native_cursor import MiniDbCursor
from dbthroughput.backends.minidb.table import MiniDbTable
from dbthroughput.backends.source import RecordSource

# Any eight letters read as two positive lengths, which a file of gigabytes could satisfy.
_LONGEST_LIKELY_KEY = 1 << 16


class MiniDbBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {"readahead": READAHEAD}

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb", buffering=0) as file:
            header = file.read(HEADER.size)
        if len(header) == HEADER.size:
            key_size, value_size = HEADER.unpack(header)
            fits = HEADER.size + key_size + value_size <= path.stat().st_size
            if 0 < key_size <= _LONGEST_LIKELY_KEY and value_size > 0 and fits:
                return True
        return path.suffix.lower() == ".minidb"

    def open(self) -> None:
        if self.path.is_dir():
            raise Fault("not a minidb: a minidb is one file, and this is a folder")
        self._content: Content = b""
        if self.path.stat().st_size:  # an empty file cannot be mapped
            with self.path.open("rb") as file:
                mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            if self.options["readahead"] == "off":
                mapping.madvise(mmap.MADV_RANDOM)
            self._content = self.resources.enter_context(mapping)

    def open_cursor(self, table: str) -> Cursor:
        return Cursor.over(self._open_table(table).records)

    def _open_table(self, table: str) -> MiniDbTable:
        return MiniDbTable(self._content)

    def _open_native_cursor(self, table: str) -> RecordSource:
        cursor = MiniDbCursor(self._content)
        self.resources.callback(cursor.close)
        return cursor

    @classmethod
    def _explain_crash(cls, path: Path) -> str:
        return "the file shrank while it was being read, or its storage failed"

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        with path.open("xb", buffering=1 << 20) as file:
            file.writelines(encode_record(key, value) for key, value in records)
            file.flush()
            os.fsync(file.fileno())
