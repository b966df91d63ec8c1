"""An open Parquet file."""

import threading
import weakref
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import chain
from typing import Any

from dbthroughput import notices
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Description
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.parquet.batches import LOCATOR, Batch
from dbthroughput.backends.parquet.binding import arrow, explain, parquet
from dbthroughput.backends.parquet.layout import KEY, decoded_bytes, open_file, read_layout
from dbthroughput.backends.parquet.row_source import RowSource
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.table import Getter, Table, UnindexedTable
from dbthroughput.units import format_bytes

# A group is decoded a batch at a time, so that memory does not grow with it.
_BYTES_FOR_SCANNING, _ROWS_FOR_SCANNING = 4 << 20, 65_536
_BYTES_FOR_VALUES, _ROWS_FOR_VALUES = 1 << 20, 1024
_BUFFER_BYTES = 64 << 10
_BYTES_OF_PAGES, _COLUMNS_AT_ONCE = 4 << 20, 4  # pyarrow holds about this for each open column
_NOTABLE_DETOUR_BYTES = 2e6
_MOST_MILLISECONDS_IN_NANOSECONDS = 2**63 // 10**6
_last_fetched = threading.local()


class ParquetDb(Database):
    def open(self) -> None:
        self._file = file = self.resources.enter_context(open_file(self.path))
        self.layout = layout = read_layout(file, self.path, self.options)
        self.decoded_bytes = cache(lambda group: decoded_bytes(file, layout, group))
        self.verified = False  # pyarrow does not tell whether the pages have checksums

    def table(self, name: str) -> "_Rows":
        return _Rows(self, _BYTES_FOR_VALUES, _ROWS_FOR_VALUES, has_exact_times=True)

    def source(self, name: str) -> RecordSource:
        if self.layout.value == "keyed":
            return super().source(name)
        rows = _Rows(self, _BYTES_FOR_SCANNING, _ROWS_FOR_SCANNING, has_exact_times=False)
        return RowSource(rows, gives_fields=self.fields and self.layout.value == "row")

    def records_to_copy(self, name: str, to_own_format: bool) -> Iterator[Record]:
        keeps_types = to_own_format and self.layout.value == "row"
        records_of = Batch.records_with_rows if keeps_types else Batch.records
        return chain.from_iterable(map(records_of, self.table(name).batches(None, keys_only=False)))

    def count(self) -> int:
        return self.layout.first_rows[-1]

    def why_keys_fetch_values(self, name: str) -> None:
        return None

    def describe(self) -> Description:
        return Description(self.layout.metadata.format_version)

    def explain(self, error: Exception) -> str:
        return explain(error)

    def reader(self, int96_unit: str | None = None) -> Any:
        return parquet.ParquetFile(
            self._file,
            metadata=self.layout.metadata,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=self.options["verify_checksums"] == "on",
        )

    @cached_property
    def int96_unit(self) -> str | None:
        """Spark's old times wrap around as nanoseconds if they lie before 1677 or after 2262."""
        schema = self.layout.metadata.schema
        leaves = [x for x in self.layout.leaves if schema.column(x).physical_type == "INT96"]
        reader, groups = self.reader("ms").reader, range(len(self.layout.first_rows) - 1)
        for batch in reader.iter_batches(_ROWS_FOR_SCANNING, groups, leaves) if leaves else ():
            for times in chain.from_iterable(map(_leaves_of, batch.columns)):
                numbers = times.drop_null().view(arrow.int64()).to_numpy()
                if (abs(numbers) >= _MOST_MILLISECONDS_IN_NANOSECONDS).any():
                    return "us"
        return None


def _leaves_of(array: Any) -> Iterator[Any]:
    if not array.type.num_fields:
        return iter([array])
    inner = array.flatten() if arrow.types.is_struct(array.type) else [array.values]
    return chain.from_iterable(map(_leaves_of, inner))


def _by_columns(reader: Any, group: int, names: list[str]) -> Iterator[Any]:
    """Gives the whole group, which takes less memory than all of many columns open at once."""
    columns, fields = [], []
    for first in range(0, len(names), _COLUMNS_AT_ONCE):
        own = names[first : first + _COLUMNS_AT_ONCE]
        table = reader.read_row_group(group, own, use_threads=False).select(own)
        columns += table.columns
        fields += table.schema
    schema = arrow.schema(fields, table.schema.metadata)
    yield from arrow.table(columns, schema=schema).to_batches()


class _Walk:
    """The batches of one group, which a getter goes on with while it can."""

    def __init__(self, batches: Iterator[Batch]) -> None:
        self.batches, self.batch = batches, next(batches)


class _Rows(UnindexedTable):
    def __init__(
        self, database: ParquetDb, most_bytes: int, most_rows: int, has_exact_times: bool
    ) -> None:
        self._database, self._layout = database, database.layout
        self._batch_limits, self._has_exact_times = (most_bytes, most_rows), has_exact_times

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        return chain.from_iterable(map(Batch.records, self.batches(start, keys_only=False)))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[bytes]:
        for batch in self.batches(start, keys_only):
            for index in range(batch.count):
                self._current = batch, index
                yield batch.key(index)

    def value(self) -> bytes:
        return Batch.value(*self._current)

    def locator(self, key: bytes) -> bytes:
        return Batch.locator(*self._current)

    def getter(self, keys_only: bool) -> Getter:
        find = self.finder(keys_only)

        def get(locator: bytes) -> Record:
            batch, index = find(locator)
            return batch.key(index), b"" if keys_only else batch.value(index)

        return get

    def another(self) -> Table:
        return _Rows(self._database, *self._batch_limits, self._has_exact_times)

    def batches(self, start: bytes | None, keys_only: bool) -> Iterator[Batch]:
        reader, (first, row) = self._reader(), LOCATOR.unpack(start) if start else (0, 0)
        for group in range(first, len(self._layout.first_rows) - 1):
            own = row if group == first else 0
            yield from self._batches(reader, group, own, keys_only, *self._batch_limits)

    def finder(self, keys_only: bool) -> Callable[[bytes], tuple[Batch, int]]:
        """Returns a function from a locator to its batch, and its index in that."""
        # A thread keeps only its last walk alive, or each of many parts would hold a batch.
        reader, walks = self._reader(), weakref.WeakValueDictionary[int, _Walk]()

        def find(locator: bytes) -> tuple[Batch, int]:
            group, row = LOCATOR.unpack(locator)
            if (walk := walks.get(group)) and walk.batch.first > row:
                walk = None
            if not keys_only:
                self._note_detour(group, row - (walk.batch.first + walk.batch.count if walk else 0))
            if walk is None:
                limits = _BYTES_FOR_VALUES, _ROWS_FOR_VALUES
                walk = walks[group] = _Walk(self._batches(reader, group, row, keys_only, *limits))
            while row >= walk.batch.first + walk.batch.count:
                walk.batch = next(walk.batches)
            _last_fetched.walk = walk
            return walk.batch, row - walk.batch.first

        return find

    def _reader(self) -> Any:
        return self._database.reader(self._database.int96_unit if self._has_exact_times else None)

    def _batches(
        self, reader: Any, group: int, first: int, keys_only: bool, most_bytes: int, most_rows: int
    ) -> Iterator[Batch]:
        """Gives the rows of one group, from `first` on."""
        layout, end = self._layout, 0
        rows = layout.first_rows[group + 1] - layout.first_rows[group]
        columns = [KEY] * (layout.value == "keyed") if keys_only else layout.stored
        if keys_only and not columns:
            yield from [Batch(layout, group, first, rows - first, None)] * (rows > first)
            return
        decoded = self._database.decoded_bytes(group)
        if len(columns) > _COLUMNS_AT_ONCE and most_bytes < decoded < _BYTES_OF_PAGES * len(
            columns
        ):
            wholes = _by_columns(reader, group, columns)
        else:
            size = min(most_rows, 1 + most_bytes * rows // max(1, decoded))
            wholes = reader.iter_batches(size, [group], columns, use_threads=False)
        for whole in wholes:
            start, end = max(first, end), end + len(whole)
            if start < end:
                # A name with a dot can bring a second column along.
                batch = whole if whole.num_columns == len(columns) else whole.select(columns)
                batch = batch if end - start == len(batch) else batch[start - end :]
                yield Batch(layout, group, start, end - start, batch)
                del batch
            del whole
        if end != rows:
            raise Fault(f"row group {group} is damaged: it has {end:,} of {rows:,} rows")

    def _note_detour(self, group: int, skipped: int) -> None:
        rows = self._layout.first_rows[group + 1] - self._layout.first_rows[group]
        if skipped * (size := self._database.decoded_bytes(group)) > _NOTABLE_DETOUR_BYTES * rows:
            notice = notices.LARGE_ROW_GROUPS.format(rows=rows, size=format_bytes(size))
            self._database.warn_once(notice)
