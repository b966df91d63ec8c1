"""Rows as pyarrow decodes them, many at a time. Values are made only for those who look."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

from dbthroughput.backends.cursor import Record, key_at
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.parquet.binding import arrow
from dbthroughput.backends.parquet.layout import KEY, VALUE, Layout
from dbthroughput.backends.table import Fields

LOCATOR = struct.Struct("=qq")  # a row group's number, and the row's within that

_POSITION_BYTES = 8
_ROWS_PACKED_AT_ONCE = 256
_types = arrow.types

_BYTES = (arrow.binary(), arrow.large_binary(), arrow.string(), arrow.large_string())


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
        self._unpacked: tuple[int, Sequence[Fields]] = -1, ()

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
        return key_at(self._position + index) if self._keys is None else self._keys[index]

    def fields(self, index: int) -> Fields:
        start = index - index % _ROWS_PACKED_AT_ONCE
        if self._unpacked[0] != start:
            self._unpacked = start, _fields_of(self._rows_from(start))
        return self._unpacked[1][index - start]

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


def packed_rows(rows: Any) -> list[bytes]:
    """Each is a MessagePack map from the columns' names to the cells."""
    return list(map(msgpack.Packer().pack, _fields_of(rows)))


def cells_as_bytes(array: Any) -> list[bytes]:
    """Numbers and their lists are as in memory, and what is more nested is MessagePack."""
    if (array := _unwrapped(array)).null_count:
        raise Fault(
            "a cell is null, which plain bytes cannot stand for; --option columns=NAME keeps nulls"
        )
    if _holds_files(array.type) and (array := array.field("bytes")).null_count:
        raise Fault("the column names files that lie elsewhere; read those with --type files")
    kind = array.type
    if kind in _BYTES or is_view(kind) or _types.is_fixed_size_binary(kind):
        binary = array if kind in _BYTES[:2] else array.cast(arrow.large_binary())
        cells: list[bytes] = binary.to_numpy(zero_copy_only=False).tolist()
        return cells
    if _is_number(kind):
        return _split(array, range(len(array) + 1))
    if _is_list(kind) and _is_number(kind.value_type):
        if not (numbers := array.flatten()).null_count:
            return _split(numbers, _bounds(array))
        if len(array) > 1:
            return [cells_as_bytes(array[row : row + 1])[0] for row in range(len(array))]
    return list(map(msgpack.Packer().pack, _plain(array, arrays=False)))


def is_view(kind: Any) -> bool:
    return str(kind) in ("binary_view", "string_view")


def _plain(array: Any, arrays: bool = True) -> list[Any]:
    """Returns what MessagePack can hold. Times and decimals become text, to the last digit."""
    kind = (array := _unwrapped(array)).type
    if array.null_count and kind.num_fields:
        present = iter(_plain(array.drop_null(), arrays))
        return [next(present) if is_valid else None for is_valid in array.is_valid().to_pylist()]
    if _types.is_struct(kind):
        fields = zip(*(_plain(field, arrays) for field in array.flatten()), strict=True)
        return [dict(zip((x.name for x in kind), each, strict=True)) for each in fields]
    if _types.is_map(kind):  # its keys may repeat, or be of any type
        entries = _plain(array.values[array.offsets[0].as_py() : array.offsets[-1].as_py()], arrays)
        bounds = (array.offsets.to_numpy() - array.offsets[0].as_py()).tolist()
        return [[list(x.values()) for x in entries[start:end]] for start, end in pairwise(bounds)]
    if _is_list(kind):
        return _lists(array, arrays)
    if _types.is_timestamp(kind):
        texts = array.view(arrow.timestamp(kind.unit)).cast(arrow.string()).to_pylist()
        return [text and text + "Z" * bool(kind.tz) for text in texts]
    if _types.is_duration(kind):
        return [
            x if x is None else f"{x}{kind.unit}" for x in array.view(arrow.int64()).to_pylist()
        ]
    if _types.is_temporal(kind) or _types.is_decimal(kind):
        array = array.cast(arrow.string())
    cells: list[Any] = array.to_pylist()
    return [x if x is None else float(x) for x in cells] if _types.is_float16(kind) else cells


def _lists(array: Any, arrays: bool) -> list[Any]:
    """A list of numbers becomes an array as msgpack-numpy spells one, unless it holds a null."""
    items, bounds = array.flatten(), _bounds(array)
    if not (arrays and _is_number(items.type)):
        plain = _plain(items, arrays)
        return [plain[start:end] for start, end in pairwise(bounds)]
    if items.null_count:
        return [_lists(array[row : row + 1], len(array) > 1)[0] for row in range(len(array))]
    form = {b"nd": True, b"type": items.to_numpy().dtype.str, b"kind": b""}
    return [
        {**form, b"shape": [end - start], b"data": data}
        for (start, end), data in zip(pairwise(bounds), _split(items, bounds), strict=True)
    ]


def _unwrapped(array: Any) -> Any:
    if isinstance(array, arrow.ExtensionArray):
        return _unwrapped(array.storage)
    return array.dictionary_decode() if _types.is_dictionary(array.type) else array


def _holds_files(kind: Any) -> bool:
    """Whether it is Hugging Face's struct for an image, a sound or a video."""
    return _types.is_struct(kind) and sorted(field.name for field in kind) == ["bytes", "path"]


def _is_number(kind: Any) -> bool:
    return bool(_types.is_integer(kind) or _types.is_floating(kind))


def _is_list(kind: Any) -> bool:
    return hasattr(kind, "value_field")


def _bounds(lists: Any) -> list[int]:
    return [0, *accumulate(lists.value_lengths().to_pylist())]


def _split(numbers: Any, bounds: range | list[int]) -> list[bytes]:
    content, width = numbers.to_numpy().tobytes(), numbers.type.bit_width // 8
    return [content[start * width : end * width] for start, end in pairwise(bounds)]


def _fields_of(rows: Any) -> list[Fields]:
    names, cells = rows.schema.names, zip(*map(_plain, rows.columns), strict=True)
    return [Fields(zip(names, row, strict=True)) for row in cells]
