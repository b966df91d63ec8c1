"""Converts a batch to another type and layout."""

from collections.abc import Sequence

import numpy as np

from dbthroughput.records.descriptors import TYPES, describe, parse_target
from dbthroughput.records.sample import Array, Undecodable
from dbthroughput.units import format_bytes


class Reordering:
    def __init__(
        self, target: str, scale: Sequence[float] | None, rounding: str, most_bytes: int
    ) -> None:
        type_name, self._layout = parse_target(target)
        self._type = np.dtype(TYPES[type_name])
        self._scale = scale
        self._round = np.floor if rounding == "down" else np.rint
        self._most_bytes = most_bytes

    def apply(self, batch: Array, layout: str) -> Array:
        """`layout` is that of one record. The result is contiguous, and may reuse `batch`."""
        by_channel = len(self._scale or ()) > 1
        if batch.dtype.kind not in "buif" or (batch.ndim > 4 and (self._layout or by_channel)):
            shape = describe(batch.dtype.name, batch.shape[1:])
            raise Undecodable(f"--to cannot convert {shape}")
        if batch.size * self._type.itemsize > self._most_bytes:
            limit = format_bytes(self._most_bytes)
            raise Undecodable(f"--to would make a batch of over {limit}; lower --batch-size")
        if not (self._layout or by_channel):
            return self._convert(batch, np.array(self._scale[0]) if self._scale else None)
        view, axes = _with_four_axes(batch, layout)
        wanted = self._layout or axes
        view = view.transpose([axes.index(axis) for axis in wanted])
        converted = self._convert(view, self._factors(view, wanted.index("c")))
        return converted if self._layout else converted.reshape(batch.shape)

    def _factors(self, view: Array, axis: int) -> Array | None:
        if self._scale is None:
            return None
        if len(self._scale) not in (1, view.shape[axis]):
            raise Undecodable(
                f"--scale has {len(self._scale)} numbers, for {view.shape[axis]} channels"
            )
        return np.array(self._scale).reshape([-1] + [1] * (3 - axis))

    def _convert(self, view: Array, factors: Array | None) -> Array:
        source, target = view.dtype, self._type
        with np.errstate(all="ignore"):
            if factors is None and (target.kind == "f" or np.can_cast(source, target)):
                return view.astype(target, order="C", copy=False)
            if factors is None and source.kind != "f":  # exactly: a float loses bits of an i64
                have, room = np.iinfo(source), np.iinfo(target)
                limits = np.array([max(have.min, room.min), min(have.max, room.max)], source)
                clipped: Array = view.clip(*limits)
                return clipped.astype(target, order="C")
            working = np.result_type(source, target, np.float32 if target.kind == "f" else float)
            values = view.astype(working, order="C")
            if factors is not None:
                values *= factors.astype(working)
            if target.kind == "f":
                return values.astype(target, copy=False)
            return self._saturated(self._round(values, out=values))

    def _saturated(self, values: Array) -> Array:
        room = np.iinfo(self._type)
        values[np.isnan(values)] = 0
        result: Array = values.clip(room.min, room.max).astype(self._type)
        if float(room.max) != room.max:  # the largest i64 is no float
            result[values >= room.max] = room.max
        return result


def _with_four_axes(batch: Array, layout: str) -> tuple[Array, str]:
    """As in Caffe, a vector is that many channels of one pixel."""
    if layout == "flat":
        return batch.reshape(len(batch), batch[0].size, 1, 1), "nchw"
    return (batch[:, np.newaxis], "nchw") if layout == "hw" else (batch, f"n{layout}")
