"""minidb for the python engine."""

from collections.abc import Iterator

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.mapped import Content, locator_at, offset_in
from dbthroughput.backends.minidb.format import HEADER, bounds_at, parse_records
from dbthroughput.backends.table import Getter, Table


class MiniDbTable(Table):
    def __init__(self, content: Content) -> None:
        self._content = content

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        return parse_records(self._content, offset_in(start))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[bytes]:
        content, offset = self._content, offset_in(start)
        while offset < len(content):
            value_start, end = bounds_at(content, offset)
            self._current = offset, value_start, end
            yield content[offset + HEADER.size : value_start]
            offset = end

    def value(self) -> bytes:
        return self._content[self._current[1] : self._current[2]]

    def locator(self, key: bytes) -> bytes:
        return locator_at(self._current[0])

    def getter(self, keys_only: bool) -> Getter:
        content = self._content

        def get(locator: bytes) -> Record:
            offset = offset_in(locator)
            value_start, end = bounds_at(content, offset)
            key = content[offset + HEADER.size : value_start]
            return key, b"" if keys_only else content[value_start:end]

        return get
