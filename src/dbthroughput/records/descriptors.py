"""Tensor types, layouts and shapes, as text such as u8:chw:3x32x32. Needs no numpy."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from dbthroughput.errors import UsageError

TYPES = {
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{"i8": "int8", "u8": "uint8", "i16": "int16", "u16": "uint16"},
    **{"i32": "int32", "i64": "int64"},
}
LAYOUTS = ("chw", "hwc", "hw", "flat")
BATCH_LAYOUTS = ("nchw", "nhwc", "hwnc", "hwcn")

_SHORT_NAMES = {numpy_name: name for name, numpy_name in TYPES.items()}
_MOST_CHANNELS = 4


class Descriptor(NamedTuple):
    type: str
    layout: str
    shape: tuple[int, ...]  # in the layout's order

    def __str__(self) -> str:
        return f"{self.type}:{self.layout}:{'x'.join(map(str, self.shape))}"

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * int(self.type[1:]) // 8

    @property
    def channels(self) -> int:
        return self.shape[self.layout.index("c")] if "c" in self.layout else 1


def parse_descriptor(text: str) -> Descriptor:
    if text.count(":") != 2:
        raise UsageError(f"{text!r} is not TYPE:LAYOUT:SHAPE, such as u8:chw:3x32x32")
    type_name, layout, sizes = text.lower().split(":")
    _require_one_of(type_name, "type", list(TYPES))
    _require_one_of(layout, "layout", LAYOUTS + BATCH_LAYOUTS)
    rank = 1 if layout == "flat" else len(layout)
    if len(shape := parse_shape(sizes)) != rank:
        raise UsageError(f"the layout {layout} has {rank} sizes, and {sizes} has {len(shape)}")
    return Descriptor(type_name, layout, shape)


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = re.split("[xX\u00d7]", text)
    if not all(re.fullmatch(r"0*[1-9]\d{0,17}", size, re.ASCII) for size in sizes):
        raise UsageError(f"{text!r} is not sizes above 0 with x between them, such as 32x32")
    return tuple(map(int, sizes))


def parse_target(text: str) -> tuple[str, str | None]:
    """Returns the type and the batch layout in `TYPE[:LAYOUT]`."""
    type_name, colon, layout = text.lower().partition(":")
    _require_one_of(type_name, "type", list(TYPES))
    if colon:
        _require_one_of(layout, "layout of a batch", BATCH_LAYOUTS)
    return type_name, layout or None


def likely_layout(shape: Sequence[int]) -> str:
    """Guesses that channels are last, as in Caffe2, unless they are plainly first."""
    if len(shape) == 3:
        return "chw" if shape[0] <= _MOST_CHANNELS < shape[2] else "hwc"
    return "hw" if len(shape) == 2 else "flat"


def short_type_name(numpy_type: str) -> str:
    return _SHORT_NAMES.get(numpy_type, numpy_type)


def describe(numpy_type: str, shape: Sequence[int], layout: str | None = None) -> str:
    """Returns a descriptor, or the nearest to one that this type and rank allow."""
    name = short_type_name(numpy_type)
    if len(shape) > 3:
        return f"{name}:{'x'.join(map(str, shape))}"
    return str(Descriptor(name, layout or likely_layout(shape), tuple(shape) or (1,)))


def _require_one_of(name: str, what: str, names: Sequence[str]) -> None:
    if name not in names:
        raise UsageError(f"{name!r} is no {what}; there are {', '.join(names)}")
