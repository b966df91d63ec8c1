"""An open Parquet file. A row's locator is its group's number, and its own within that."""

import struct
import threading
import weakref
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.inspecting import Description, Inspecting
from dbthroughput.backends.parquet import binding
from dbthroughput.backends.parquet.cells import cells_of
from dbthroughput.backends.parquet.layout import KEY, Layout, open_file, read_layout
from dbthroughput.backends.support.unindexed import UnindexedTable
from dbthroughput.backends.table import Getter, Table
from dbthroughput.notice import Notice
from dbthroughput.units import format_bytes, some_of

_LOCATOR = struct.Struct("=qq")
# A group is decoded a batch at a time, so that memory does not grow with it.
_BATCH_BYTES, _MOST_ROWS_IN_A_BATCH, _BUFFER_BYTES = 1 << 20, 1024, 64 << 10
_NOTABLE_DETOUR_BYTES = 2e6
_last_fetched = threading.local()


class ParquetDb(Database, Inspecting):
    def open(self) -> None:
        self.layout = layout = read_layout(self.path, self.options["column"])
        self._file = self.resources.enter_context(open_file(self.path))
        self.verified = False  # pyarrow does not tell whether the pages have checksums
        if self.lean and layout.left_out:
            finding = (
                f"Only the column {layout.column!r} is read. These are left out: "
                f"{some_of(list(map(repr, layout.left_out)))}."
            )
            self.warn(Notice("skipped-columns", finding, "--option column=NAME reads another."))

    def table(self, name: str) -> Table:
        return _Column(self)

    def count(self) -> int:
        return int(self.layout.metadata.num_rows)

    def why_keys_fetch_values(self, name: str) -> None:
        return None

    def describe(self) -> Description:
        return Description(self.layout.metadata.format_version)

    def explain(self, error: Exception) -> str:
        return binding.explain(error)

    def reader(self) -> Any:
        return binding.parquet.ParquetFile(
            self._file,
            metadata=self.layout.metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            page_checksum_verification=self.options["verify_checksums"] == "on",
        )


class _Walk:
    """The rows of one group from `row` on, which a getter goes on with while it can."""

    def __init__(self, row: int, records: Iterator[Record]) -> None:
        self.row, self.records = row, records


class _Column(UnindexedTable):
    def __init__(self, database: ParquetDb) -> None:
        self._database = database
        self._layout: Layout = database.layout

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        reader = self._database.reader()
        groups = (self._batches(reader, *place, False) for place in self._places_from(start))
        return chain.from_iterable(chain.from_iterable(groups))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[Record]:
        reader = self._database.reader()
        for group, first in self._places_from(start):
            records = chain.from_iterable(self._batches(reader, group, first, keys_only))
            for row, record in enumerate(records, first):
                self._place = group, row
                yield record

    def locator(self, key: bytes) -> bytes:
        return _LOCATOR.pack(*self._place)

    def getter(self, keys_only: bool) -> Getter:
        # A thread keeps only its last walk alive, or each of many parts would hold a batch.
        reader, walks = self._database.reader(), weakref.WeakValueDictionary[int, _Walk]()

        def get(locator: bytes) -> Record:
            group, row = _LOCATOR.unpack(locator)
            walk = walks.get(group)
            if not keys_only:
                self._note_detour(group, row - walk.row if walk and walk.row <= row else row)
            if walk is None or walk.row > row:
                records = chain.from_iterable(self._batches(reader, group, row, keys_only))
                walk = walks[group] = _Walk(row, records)
            _last_fetched.walk = walk
            skipped, walk.row = row - walk.row, row + 1
            return next(islice(walk.records, skipped, None))

        return get

    def another(self) -> Table:
        return _Column(self._database)

    def _places_from(self, start: bytes | None) -> Iterator[tuple[int, int]]:
        first, row = _LOCATOR.unpack(start) if start else (0, 0)
        return ((x, row if x == first else 0) for x in range(first, len(self._layout.groups)))

    def _batches(
        self, reader: Any, number: int, first: int, keys_only: bool
    ) -> Iterator[Iterator[Record]]:
        """Gives the rows of one group, from `first` on."""
        layout, group, row = self._layout, self._layout.groups[number], 0
        columns = [KEY] * layout.has_keys + [layout.column] * (not keys_only)
        if not columns:
            yield ((key, b"") for key in _positions(group.first_row + first, group.rows - first))
            return
        size = min(_MOST_ROWS_IN_A_BATCH, 1 + _BATCH_BYTES * group.rows // max(1, group.bytes))
        for whole in reader.iter_batches(size, [number], columns, use_threads=False):
            batch, row = whole.slice(first - row) if row < first else whole, row + len(whole)
            if count := len(batch):
                values = [b""] * count if keys_only else self._cells(batch, layout.column)
                keys = _positions(group.first_row + row - count, count)
                yield zip(self._cells(batch, KEY) if layout.has_keys else keys, values, strict=True)
        if row != group.rows:
            raise Fault(f"row group {number} is damaged: it has {row:,} of {group.rows:,} rows")

    def _cells(self, batch: Any, column: str) -> list[bytes]:
        def on_null() -> None:
            finding = f"The column {column!r} has null cells, which are read as empty."
            self._database.warn_once(Notice("null-cells", finding))

        return cells_of(batch.column(column), on_null)

    def _note_detour(self, number: int, rows: int) -> None:
        group = self._layout.groups[number]
        if rows * group.bytes > _NOTABLE_DETOUR_BYTES * group.rows:
            finding = (
                f"Its row groups are large ({group.rows:,} rows, {format_bytes(group.bytes)}), and "
                "fetching a row decodes all the rows before it in its group."
            )
            remedy = (
                "--order blocks without --block-size reads each group once; or write the file "
                "with a smaller row_group_size."
            )
            self._database.warn_once(Notice("large-row-groups", finding, remedy))


def _positions(first: int, count: int) -> Iterator[bytes]:
    return map(b"%08d".__mod__, range(first, first + count))
