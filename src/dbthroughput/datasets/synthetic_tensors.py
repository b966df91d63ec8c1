"""Seeded values that hold tensors and a label. One seed gives the same pixels in each encoding."""

from collections.abc import Callable, Sequence

import numpy as np

from dbthroughput.records import images
from dbthroughput.records.codecs import datum, tensors
from dbthroughput.records.descriptors import TYPES, Descriptor
from dbthroughput.records.sample import Array

_CLASSES = 10


def tensor_values(
    descriptors: Sequence[Descriptor], encoding: str, seed: int
) -> Callable[[], bytes]:
    source = np.random.default_rng(seed)

    def value() -> bytes:
        arrays = [_noise(source, descriptor) for descriptor in descriptors]
        label, layout = int(source.integers(_CLASSES)), descriptors[0].layout
        if encoding == "tensors":
            return tensors.encode(list(zip(descriptors, arrays, strict=True)), label)
        pixels = (
            arrays[0].reshape(1, 1, -1) if layout == "flat" else images.as_hwc(arrays[0], layout)
        )
        if encoding == "datum":
            return datum.encode(pixels.transpose(2, 0, 1), label)
        return images.encode(pixels, encoding, label)

    return value


def _noise(source: np.random.Generator, descriptor: Descriptor) -> Array:
    dtype = np.dtype(TYPES[descriptor.type])
    if dtype.kind == "f":
        return source.random(descriptor.shape).astype(dtype)
    room = np.iinfo(dtype)
    return np.asarray(source.integers(room.min, room.max, descriptor.shape, dtype, endpoint=True))
