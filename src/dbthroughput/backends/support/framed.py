"""The base of the formats whose file may be compressed as a whole.

Both engines share one compiled parser. On the Python engine it makes `bytes`, as a binding would.
"""

import gzip
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from weakref import WeakSet

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.format import Capability, NativeReading
from dbthroughput.backends.inspecting import Description
from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import PythonSource, RecordSource
from dbthroughput.backends.support import streams
from dbthroughput.backends.support.framed_cursor import FramedCursor, PlacePrefetcher
from dbthroughput.backends.support.mapped import MappedDatabase, MappedFormat
from dbthroughput.backends.support.unindexed import UnindexedTable
from dbthroughput.backends.table import Getter, Table

if TYPE_CHECKING:
    from dbthroughput.backends.support.framed_cursor import Input

_BYTES_TO_ESTIMATE_BY = 16 << 20
_GZIP_LEVEL = 6  # that of gzip itself


class FramedFormat(MappedFormat, NativeReading):
    capabilities = MappedFormat.capabilities | Capability.PREFETCH
    endings: tuple[str, ...]  # by which an empty or damaged file is known

    @abstractmethod
    def starts_file(self, start: bytes) -> bool:
        """Whether a plain file starts with these bytes."""

    @abstractmethod
    def framed_database(self, opening: Opening, is_native: bool) -> "FramedDatabase": ...

    def detect(self, path: Path) -> bool:
        start = streams.start_of(path)
        is_named_so = path.is_file() and path.name.lower().endswith(self.endings)
        return (
            is_named_so
            or self.starts_file(start)
            or self.starts_file(streams.decompressed_start(start))
        )

    def compression_of(self, path: Path) -> str | None:
        start = streams.start_of(path)
        return None if self.starts_file(start) else streams.compression_of(start)

    def is_stream(self, path: Path) -> bool:
        return self.compression_of(path) is not None

    def database(self, opening: Opening) -> Database:
        return self.framed_database(opening, is_native=False)

    def native_database(self, opening: Opening) -> Database:
        return self.framed_database(opening, is_native=True)

    def compressing(self, file: BinaryIO, name: str) -> AbstractContextManager[Any]:
        if name.lower().endswith((".gz", ".tgz")):
            return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
        return super().compressing(file, name)


class _FramedTable(UnindexedTable):
    def __init__(self, new_cursor: Callable[[], FramedCursor], is_stream: bool) -> None:
        self._new_cursor, self._is_stream = new_cursor, is_stream
        self._cursor = new_cursor()

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        return self._cursor.records(start)

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[bytes]:
        return self._cursor.keys(start)

    def value(self) -> bytes:
        return self._cursor.value()

    def locator(self, key: bytes) -> bytes:
        return self._cursor.current_locator()

    def getter(self, keys_only: bool) -> Getter:
        record_at = self._new_cursor().record_at
        return lambda locator: record_at(locator, keys_only)

    def locators_of(self, keys: Sequence[bytes]) -> list[bytes | None]:
        if self._is_stream:
            raise Fault("a compressed file cannot fetch by key; decompress it, or use a cursor")
        return super().locators_of(keys)

    def another(self) -> Table:
        return _FramedTable(self._new_cursor, self._is_stream)


class FramedDatabase(MappedDatabase):
    def __init__(self, opening: Opening, format: FramedFormat, is_native: bool) -> None:
        super().__init__(opening)
        self._format, self._is_native = format, is_native
        self._cursors: WeakSet[FramedCursor] = WeakSet()

    @abstractmethod
    def cursor_over(self, content: "Input") -> FramedCursor: ...

    def open(self) -> None:
        self._compression = self._format.compression_of(self.path)
        self._input: Input
        if self._compression:
            self._input = partial(streams.Stream, self.path, self.options["readahead"] == "on")
        else:
            super().open()
            self._input = self._content
        self.resources.callback(self._close_cursors)

    def table(self, name: str) -> Table:
        return _FramedTable(self._new_cursor, bool(self._compression))

    def source(self, name: str) -> RecordSource:
        return self._new_cursor() if self._is_native else PythonSource(self.table(name))

    def key_source(self, name: str, resources: ExitStack) -> RecordSource:
        if self._compression:
            return self._cheapest_source(self._input, resources)
        return super().key_source(name, resources)

    def prefetcher(self, name: str) -> Prefetcher:
        return PlacePrefetcher(self._mapped(self.path))

    def why_keys_fetch_values(self, name: str) -> str | None:
        if self._compression:
            return "they are compressed together with the keys"
        return super().why_keys_fetch_values(name)

    def describe(self) -> Description:
        return Description(self._compression)

    def estimate_count(self, table: str, mean_record_bytes: float) -> float:
        """Headers and compression make the file's size differ from that of its records."""
        with closing(self._new_cursor()) as cursor:
            count = 0
            for count, _ in enumerate(cursor.keys(None), 1):
                if cursor.offset > _BYTES_TO_ESTIMATE_BY:
                    expansion = cursor.stream.expansion if cursor.stream else 1
                    return count * self.path.stat().st_size * expansion / cursor.offset
            return count

    def _new_cursor(self) -> FramedCursor:
        self._cursors.add(cursor := self.cursor_over(self._input))
        return cursor

    def _close_cursors(self) -> None:
        for cursor in list(self._cursors):
            cursor.close()

    def _cheapest_source(self, content: "Input", resources: ExitStack) -> RecordSource:
        return resources.enter_context(closing(self.cursor_over(content)))

    def _first_value_bytes(self) -> int:
        with closing(self._new_cursor()) as cursor:
            next(cursor.keys(None), None)
            return cursor.offset
