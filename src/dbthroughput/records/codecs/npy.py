"""numpy's own file format. np.load would allocate whatever the header declares."""

import io
import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib import format as npy_format

from dbthroughput.records import images
from dbthroughput.records.codec import Codec, ValueDescription
from dbthroughput.records.descriptors import describe, likely_layout
from dbthroughput.records.sample import Array, Sample, Size, Undecodable, WrongKind

_MAGIC = b"\x93NUMPY"


class NpyCodec(Codec):
    title, first_bytes = "npy", _MAGIC[:1]

    def could_be(self, value: bytes) -> bool:
        return value.startswith(_MAGIC)

    def decode(self, value: bytes, size: Size | None) -> Sample:
        array = array_in(value)
        layout = likely_layout(array.shape)
        array = images.resize(array, layout, size) if size else array
        return Sample(array, array, layout)

    def describe(self, value: bytes) -> ValueDescription:
        shape, _, dtype = _header(value)[1]
        return ValueDescription(self.title, describe(dtype.name, shape))


CODEC = NpyCodec()


def array_in(value: bytes) -> Array:
    start, (shape, is_fortran, dtype) = _header(value)
    if dtype.hasobject:
        raise Undecodable("the npy array holds pickled objects, which are never loaded")
    try:
        if min(shape, default=0) >= 0 and math.prod(shape) * dtype.itemsize == len(value) - start:
            return np.ndarray(shape, dtype, value, start, order="F" if is_fortran else "C")
        problem = f"but {len(value) - start:,} bytes follow"
    except ValueError:
        problem = "which is impossible"
    raise Undecodable(f"the npy header declares {describe(dtype.name, shape)}, {problem}")


def _header(value: bytes) -> tuple[int, Any]:
    if not value.startswith(_MAGIC):
        raise WrongKind("it is not an npy file")
    length_end = 10 if value[6:7] == b"\1" else 12
    start = length_end + int.from_bytes(value[8:length_end], "little")
    return start, _parse_header(value[:start])


@lru_cache(maxsize=64)
def _parse_header(header: bytes) -> Any:
    file = io.BytesIO(header)
    try:
        if npy_format.read_magic(file)[0] == 1:
            return npy_format.read_array_header_1_0(file)
        return npy_format.read_array_header_2_0(file)
    except Exception as error:  # also what Python's own parser raises
        raise Undecodable(f"the npy header is damaged ({str(error)[:100]})") from None
