"""Makes bytes of a column's cells."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import msgpack

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.parquet.binding import arrow

_BYTES = (arrow.binary(), arrow.large_binary(), arrow.string(), arrow.large_string())
_types = arrow.types


def holds_bytes(kind: Any) -> bool:
    is_view = str(kind) in ("binary_view", "string_view")
    return kind in _BYTES or is_view or _types.is_fixed_size_binary(kind)


def holds_files(kind: Any) -> bool:
    """Whether it is Hugging Face's struct for an image, a sound or a video."""
    return _types.is_struct(kind) and sorted(field.name for field in kind) == ["bytes", "path"]


def cells_of(array: Any, on_null: Callable[[], None]) -> list[bytes]:
    """Numbers and their lists are as in memory, and what is more nested is MessagePack."""
    if isinstance(array, arrow.ExtensionArray):
        return cells_of(array.storage, on_null)
    if _types.is_dictionary(array.type):
        return cells_of(array.dictionary_decode(), on_null)
    if array.null_count:
        on_null()
        present = iter(cells_of(array.drop_null(), on_null))
        return [next(present) if is_valid else b"" for is_valid in array.is_valid().to_pylist()]
    if holds_files(array.type):
        if array.field("bytes").null_count:
            raise Fault("the column names files that lie elsewhere; read those with --type files")
        array = array.field("bytes")
    if holds_bytes(array.type):
        binary = array if array.type in _BYTES[:2] else array.cast(arrow.large_binary())
        cells: list[bytes] = binary.to_numpy(zero_copy_only=False).tolist()
        return cells
    if _is_number(array.type):
        return _split(array, range(len(array) + 1))
    if _is_list(array.type) and _is_number(array.type.value_type):
        return _lists_of_numbers(array)
    return _packed(array)


def _is_number(kind: Any) -> bool:
    return bool(_types.is_integer(kind) or _types.is_floating(kind))


def _is_list(kind: Any) -> bool:
    return bool(
        _types.is_list(kind) or _types.is_large_list(kind) or _types.is_fixed_size_list(kind)
    )


def _lists_of_numbers(array: Any) -> list[bytes]:
    if (numbers := array.flatten()).null_count:
        if len(array) == 1:
            return _packed(array)
        return [
            cell for row in range(len(array)) for cell in _lists_of_numbers(array[row : row + 1])
        ]
    return _split(numbers, [0, *array.value_lengths().to_numpy().cumsum().tolist()])


def _split(numbers: Any, bounds: range | list[int]) -> list[bytes]:
    content, width = numbers.to_numpy().tobytes(), numbers.type.bit_width // 8
    return [content[start * width : end * width] for start, end in pairwise(bounds)]


def _packed(array: Any) -> list[bytes]:
    # Dates and decimals become text.
    return list(map(msgpack.Packer(default=str).pack, array.to_pylist()))
