"""The minidb backend."""

from collections.abc import Iterable
from itertools import starmap
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.mapped import Content, MappedFileBackend, write_new_file
from dbthroughput.backends.minidb.format import HEADER, encode_record
from dbthroughput.backends.minidb.native_cursor import MiniDbCursor
from dbthroughput.backends.minidb.table import MiniDbTable
from dbthroughput.backends.source import RecordSource

# Any eight letters read as two positive lengths, which a file of gigabytes could satisfy.
_LONGEST_LIKELY_KEY = 1 << 16


class MiniDbBackend(MappedFileBackend):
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

    def _open_table(self, table: str) -> MiniDbTable:
        return MiniDbTable(self._content)

    def _open_native_cursor(self, table: str) -> RecordSource:
        return self._cursor_over(self._content)

    def _open_key_source(self, table: str) -> RecordSource:
        return self._cursor_over(self._map_for_listing())

    def _cursor_over(self, content: Content) -> RecordSource:
        cursor = MiniDbCursor(content)
        self.resources.callback(cursor.close)
        return cursor

    def _estimate_count(self, table: str, mean_record_bytes: float) -> float:
        return len(self._content) / (HEADER.size + mean_record_bytes)

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        write_new_file(path, starmap(encode_record, records))
