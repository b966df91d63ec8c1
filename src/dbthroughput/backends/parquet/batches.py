"""Rows as pyarrow decodes them, many at a time. Values are made only for those who look."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.parquet.binding import arrow
from dbthroughput.backends.parquet.cells import cells_as_bytes, is_view, packed_rows
from dbthroughput.backends.parquet.layout import KEY, VALUE, Layout

LOCATOR = struct.Struct("=qq")  # a row group's number, and the row's within that

_POSITION_BYTES = 8
_ROWS_PACKED_AT_ONCE = 256
_types = arrow.types


class Row(bytes):
    """A packed row that knows its place in `rows`, so that a Parquet copy can keep its types."""

    rows: Any
    number: int


class Batch:
    """The rows of `group` from `first` on. Where `rows` is None, only their keys are wanted."""

    def __init__(self, layout: Layout, group: int, first: int, count: int, rows: Any) -> None:
        self.group, self.first, self.count = group, first, count
        self._layout, self._rows = layout, rows
        self._position = layout.first_rows[group] + first
        self._packed: tuple[int, Sequence[bytes]] = -1, ()

    @cached_property
    def sizes(self) -> tuple[int, NDArray[np.int64] | None]:
        """Has the bytes that every record has, and a running total of the others."""
        fixed, total = _POSITION_BYTES, None
        for index, kind in enumerate(() if self._rows is None else self._rows.schema.types):
            if (width := _width_of(kind)) is not None:
                fixed += width
            else:
                total = _running_bytes(self._rows.column(index)) + (0 if total is None else total)
        return fixed, total

    def key(self, index: int) -> bytes:
        return b"%08d" % (self._position + index) if self._keys is None else self._keys[index]

    def locator(self, index: int) -> bytes:
        return LOCATOR.pack(self.group, self.first + index)

    def value(self, index: int) -> bytes:
        start = index - index % _ROWS_PACKED_AT_ONCE
        if self._packed[0] != start:
            self._packed = start, self._values(self._rows_from(start))
        return self._packed[1][index - start]

    def records(self) -> Iterator[Record]:
        if self._keys is not None:
            return zip(self._keys, cells_as_bytes(self._rows.column(VALUE)), strict=True)
        return ((self.key(index), self.value(index)) for index in range(self.count))

    def records_with_rows(self) -> Iterator[Record]:
        for start in range(0, self.count, _ROWS_PACKED_AT_ONCE):
            for number, value in enumerate(map(Row, packed_rows(rows := self._rows_from(start)))):
                value.rows, value.number = rows, number
                yield self.key(start + number), value

    @cached_property
    def _keys(self) -> list[bytes] | None:
        return cells_as_bytes(self._rows.column(KEY)) if self._layout.value == "keyed" else None

    def _values(self, rows: Any) -> Sequence[bytes]:
        return (
            packed_rows(rows) if self._layout.value == "row" else cells_as_bytes(rows.columns[-1])
        )

    def _rows_from(self, start: int) -> Any:
        rows = self._rows.slice(start, _ROWS_PACKED_AT_ONCE)
        columns, schema = rows.columns, rows.schema
        for name, (value, is_integer) in self._layout.partitions.items():
            kind = arrow.int64() if is_integer else arrow.string()
            columns.append(arrow.repeat(arrow.scalar(value, kind), len(rows)))
            schema = schema.append(arrow.field(name, kind))
        return arrow.RecordBatch.from_arrays(columns, schema=schema)


def _width_of(kind: Any) -> int | None:
    if _types.is_null(kind):
        return 0
    is_fixed = (
        _types.is_primitive(kind) or _types.is_decimal(kind) or _types.is_fixed_size_binary(kind)
    )
    return int(kind.bit_width + 7) // 8 if is_fixed else None


def _running_bytes(array: Any) -> NDArray[np.int64]:
    """Has an entry before each cell, and one after the last. Only their differences count."""
    kind, places = array.type, np.arange(len(array) + 1, dtype=np.int64)
    if isinstance(array, arrow.ExtensionArray):
        return _running_bytes(array.storage)
    if (width := _width_of(kind)) is not None or not len(array):
        return places * (width or 0)
    if _types.is_struct(kind):
        fields = (_running_bytes(array.field(index)) for index in range(kind.num_fields))
        return sum(fields, places * 0)
    if _types.is_dictionary(kind):
        sizes = np.diff(_running_bytes(array.dictionary), append=0)
        sizes[-1] = 0  # of a null
        entries = array.indices.cast(arrow.int64()).fill_null(-1).to_numpy()
        return np.concatenate([places[:1], sizes[entries].cumsum()])
    if _types.is_fixed_size_list(kind):
        return _running_bytes_at(array.values, (array.offset + places) * kind.list_size)
    if is_view(kind):
        return _running_bytes(array.cast(arrow.large_binary()))
    if hasattr(array, "sizes"):  # a view of lists
        return _running_bytes(array.flatten())[[0, *array.sizes.to_numpy().cumsum()]]
    is_large = str(kind).startswith("large_")
    offsets = np.frombuffer(
        array.buffers()[1], np.int64 if is_large else np.int32, array.offset + len(places)
    )
    offsets = offsets[array.offset :].astype(np.int64)
    return _running_bytes_at(array.values, offsets) if kind.num_fields else offsets


def _running_bytes_at(items: Any, places: NDArray[np.int64]) -> NDArray[np.int64]:
    width = _width_of(items.type)
    return _running_bytes(items)[places] if width is None else places * width
