import math
from itertools import product

import numpy as np
import pytest

from dbthroughput.records.batches import Reordering
from dbthroughput.records.descriptors import BATCH_LAYOUTS, TYPES
from dbthroughput.records.sample import Undecodable
from support.wire import assert_same_array

SHAPES = {"chw": (3, 4, 5), "hwc": (4, 5, 3), "hw": (4, 5), "flat": (3,)}


def converted(batch, target, layout="flat", scale=None, rounding="nearest"):
    return Reordering(target, scale, rounding, 1 << 20).apply(batch.copy(), layout)


def as_nchw(batch, layout):
    if layout == "hwc":
        return np.einsum("nhwc->nchw", batch)
    return {"chw": batch, "hw": batch[:, None], "flat": batch[..., None, None]}[layout]


@pytest.mark.parametrize("layout", SHAPES)
@pytest.mark.parametrize("wanted", BATCH_LAYOUTS)
def test_every_pair_of_layouts_and_types_agrees_with_plain_numpy(layout, wanted):
    numbers = np.random.default_rng(0).integers(0, 60, (2, *SHAPES[layout]))
    scales = [None, [0.5], [2, 1, 0.25] if layout != "hw" else [2]]
    for source, target, scale in product(TYPES, TYPES, scales):
        plain = as_nchw(numbers, layout) * np.reshape(scale or [1], (-1, 1, 1))
        plain = np.einsum(f"nchw->{wanted}", plain if target[0] == "f" else np.rint(plain))
        found = converted(numbers.astype(TYPES[source]), f"{target}:{wanted}", layout, scale)
        assert_same_array(found, plain.astype(TYPES[target]))
        assert found.flags.c_contiguous


@pytest.mark.parametrize("target", [name for name in TYPES if name[0] != "f"])
@pytest.mark.parametrize("source", TYPES)
def test_integers_saturate_exactly(source, target):
    room = np.iinfo(TYPES[target])
    if source[0] == "f":
        values = [-math.inf, -60000, -1, 300, 60000, math.inf]
    else:
        have = np.iinfo(TYPES[source])
        values = [have.min, have.min + 1, 1, have.max - 1, have.max]
    found = converted(np.array([values], TYPES[source]), target)
    assert found.tolist() == [[min(max(value, room.min), room.max) for value in values]]


def test_rounding():
    values = np.array([[-1.5, -0.2, 0.5, 1.5, 2.7, math.nan]])
    assert converted(values, "i8").tolist() == [[-2, 0, 0, 2, 3, 0]]
    assert converted(values, "i8", rounding="down").tolist() == [[-2, -1, 0, 1, 2, 0]]
    assert converted(np.uint8([[200]]), "u8", scale=[2]).tolist() == [[255]]


def test_a_type_alone_keeps_the_layout_and_still_scales_by_channel():
    found = converted(np.ones((2, 4, 5, 3), "u1"), "f32", "hwc", [1, 2, 3])
    assert (found.shape, found[1, 2, 3].tolist()) == ((2, 4, 5, 3), [1, 2, 3])


def test_what_does_not_fit():
    with pytest.raises(Undecodable, match="2 numbers, for 3 channels"):
        converted(np.ones((2, 3, 4, 5)), "f32:nchw", "chw", [1, 2])
    with pytest.raises(Undecodable, match="cannot convert f64:1x2x3x4"):
        converted(np.ones((2, 1, 2, 3, 4)), "f32:nchw")
