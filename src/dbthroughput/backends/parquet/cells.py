"""Makes values of rows, or of one column's cells."""

from itertools import accumulate, pairwise
from typing import Any

import msgpack

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.parquet.binding import arrow

_BYTES = (arrow.binary(), arrow.large_binary(), arrow.string(), arrow.large_string())
_types = arrow.types


def packed_rows(rows: Any) -> list[bytes]:
    """Each is a MessagePack map from the columns' names to the cells."""
    pack, names = msgpack.Packer().pack, rows.schema.names
    cells = zip(*map(_plain, rows.columns), strict=True)
    return [pack(dict(zip(names, row, strict=True))) for row in cells]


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
