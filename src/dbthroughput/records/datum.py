"""Caffe's Datum: data in CHW order, and a label."""

from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from dbthroughput.records import images
from dbthroughput.records.descriptors import describe
from dbthroughput.records.messages import Datum
from dbthroughput.records.sample import Array, Sample, Size, Undecodable

_header_of = attrgetter("channels", "height", "width", "encoded")


def decode(value: bytes, size: Size | None) -> Sample:
    datum = _parse(value)
    if datum.encoded:
        layout, (pixels,) = images.decode(datum.data, size)
        data = images.as_hwc(pixels, layout).transpose(2, 0, 1)
    else:
        data = _raw_data(datum)
        data = images.resize(data, "chw", size) if size else data
    return "chw", [data, np.array(datum.label, np.int32)]


def decode_uniform_batch(values: Sequence[bytes]) -> Sample | None:
    """The usual batch, of raw bytes in one shape, with no array for each record; else None."""
    if not values[0].startswith(b"\x08"):  # the field of channels
        return None
    try:
        datums = list(map(Datum.FromString, values))
    except DecodeError:
        return None
    (channels, height, width, encoded), *others = set(map(_header_of, datums))
    data = [datum.data for datum in datums]
    if others or encoded or min(channels, height, width) <= 0:
        return None
    if set(map(len, data)) != {channels * height * width}:
        return None
    pixels = np.frombuffer(bytearray().join(data), np.uint8).reshape(-1, channels, height, width)
    return "chw", [pixels, np.array([datum.label for datum in datums], np.int32)]


def shape_of(value: bytes) -> str:
    datum = _parse(value)
    if datum.encoded:
        return " ".join(images.format_and_shape(datum.data))
    data = _raw_data(datum)
    return describe(data.dtype.name, data.shape, "chw")


def is_encoded_in_colour(value: bytes) -> bool:
    """Such a Datum decodes to RGB here, and to BGR in Caffe."""
    with suppress(Undecodable):
        datum = _parse(value)
        return bool(datum.encoded) and ":hwc:" in images.format_and_shape(datum.data)[1]
    return False


def encode(data: Array, label: int) -> bytes:
    """From u8 or f32 in chw."""
    channels, height, width = data.shape
    content = (
        {"data": data.tobytes()}
        if data.dtype == np.uint8
        else {"float_data": data.ravel().tolist()}
    )
    datum = Datum(channels=channels, height=height, width=width, label=label, **content)
    return bytes(datum.SerializeToString())


def _parse(value: bytes) -> Any:
    try:
        return Datum.FromString(value)
    except DecodeError:
        raise Undecodable("it is not a Datum") from None


def _raw_data(datum: Any) -> Array:
    """Almost anything parses, so what makes a Datum is that its data fits its shape."""
    shape, content = (datum.channels, datum.height, datum.width), datum.data
    if not (count := len(content) or len(datum.float_data)):
        raise Undecodable("it is not a Datum, or one without data")
    if min(shape) <= 0 or shape[0] * shape[1] * shape[2] != count:
        declared = "x".join(map(str, shape))
        raise Undecodable(f"the Datum declares the shape {declared}, but has {count:,} values")
    if content:
        return np.ndarray(shape, np.uint8, content)
    return np.array(datum.float_data, np.float32).reshape(shape)
