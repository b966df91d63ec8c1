import gzip
import pickle
import struct
import zlib

import numpy as np
import PIL
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput import UsageError
from dbthroughput.records.descriptors import BATCH_LAYOUTS, LAYOUTS, TYPES, parse_descriptor
from dbthroughput.records.recognition import recognize
from dbthroughput.records.sample import BadRecord
from support.decoding import stacked
from support.wire import (
    assert_same_array,
    datum,
    encoded_datum,
    field,
    image_file,
    npy_file,
    pixels,
    tensor,
    tensors,
)

RGB, GREY = pixels(6, 5, 3), pixels(6, 5)
CHW = RGB.transpose(2, 0, 1)
LABEL = tensor([], 2, 4, [7])
SEVEN = np.int32(7)
DEEP_GREY = (
    "u2" if tuple(map(int, PIL.__version__.split(".")[:2])) >= (10, 3) else "i4"
)  # as it opens
HALVES = np.array([1.5, -2], np.float16)


KNOWN = [
    ("datum", datum(CHW.shape, CHW.tobytes(), 7), "chw", [CHW, SEVEN]),
    (
        "datum",
        datum([2, 1, 1], [0.5, -1.0], -3),
        "chw",
        [np.float32([[[0.5]], [[-1]]]), np.int32(-3)],
    ),
    ("datum", encoded_datum(image_file(RGB), 7), "chw", [CHW, SEVEN]),
    ("datum", encoded_datum(image_file(GREY), 7), "chw", [GREY[None], SEVEN]),
    ("tensors", tensors(tensor(RGB.shape, 3, 5, RGB.tobytes()), LABEL), "hwc", [RGB, SEVEN]),
    ("tensors", tensors(tensor(CHW.shape, 3, 5, CHW.tobytes())), "chw", [CHW]),
    ("tensors", tensors(tensor([1], 4, 6, image_file(RGB)), LABEL), "hwc", [RGB, SEVEN]),
    ("tensors", tensors(tensor([1], 4, 6, b"cat")), "flat", [np.array([b"cat"], object)]),
    ("tensors", tensors(tensor([], 2, 4, [1, 2])), "flat", [np.int32([1, 2])]),
    ("tensors", tensors(tensor([1], None, 3, struct.pack("<f", 2.5))), "flat", [np.float32([2.5])]),
    ("tensors", tensors(tensor([1], 13, 9, struct.pack("<d", 0.1))), "flat", [np.float64([0.1])]),
    ("tensors", tensors(tensor([2], 12, 4, HALVES.view("u2").tolist())), "flat", [HALVES]),
    ("tensors", tensors(tensor([2], 5, 4, [1, 0])), "flat", [np.array([True, False])]),
    ("tensors", tensors(tensor([1], 6, 4, [255])), "flat", [np.uint8([255])]),
    ("tensors", tensors(tensor([1], 7, 4, [-128])), "flat", [np.int8([-128])]),
    ("tensors", tensors(tensor([1], 8, 4, [65535])), "flat", [np.uint16([65535])]),
    ("tensors", tensors(tensor([1], 9, 4, [-300])), "flat", [np.int16([-300])]),
    ("tensors", tensor([1, 1], 10, 10, [-(2**62) - 1], b"n"), "hw", [np.int64([[-(2**62) - 1]])]),
    ("image", image_file(RGB), "hwc", [RGB]),
    ("image", image_file(GREY, "PPM"), "hw", [GREY]),
    ("image", image_file(GREY, "PNG", "P"), "hwc", [np.dstack([GREY] * 3)]),
    ("image", image_file(GREY.astype("u2") * 200), "hw", [GREY.astype(DEEP_GREY) * 200]),
    ("npy", npy_file(np.asfortranarray(GREY, ">f4")), "hw", [GREY.astype("f4")]),
    ("npy", npy_file(SEVEN), "flat", [SEVEN]),
]


@pytest.mark.parametrize(("how", "value", "layout", "arrays"), KNOWN, ids=range(len(KNOWN)))
def test_each_format_gives_its_arrays(how, value, layout, arrays):
    for name in (how, "auto"):
        found_layout, batch = stacked(name, value, value)
        assert found_layout == layout
        for found, array in zip(batch, arrays, strict=True):
            assert_same_array(found, np.stack([array, array]))
            assert found.flags.writeable
            assert found.flags.c_contiguous


def png_declaring(width, height):
    file = image_file(GREY)
    header = b"IHDR" + struct.pack(">II", width, height) + file[24:29]
    return file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:]


BAD = [
    ("datum", b"", "not a Datum"),
    ("datum", field(99, b"an unknown field parses"), "not a Datum"),
    ("datum", image_file(RGB), "looks like PNG"),
    ("datum", datum([2**30] * 3, b"x"), "declares the shape"),
    ("datum", datum([-1, -1, 1], b"x"), "declares the shape"),
    ("auto", datum([1, 2, 2], b"abc"), "1x2x2, but has 3"),
    ("npy", pickle.dumps([1]), "looks like pickle"),
    ("tensors", datum([1, 1, 1], b"x"), "looks like Datum"),
    ("tensors", tensors(tensor([2**40, 2**40], 3, 5, b"x")), "declares the dims"),
    ("tensors", tensors(tensor([0, 2**31, 2**31, 2**31], 3, 5, b"")), "impossible"),
    ("tensors", tensors(tensor([1], 11, 3, bytes(4))), "unknown data_type 11"),
    ("image", image_file(RGB, "JPEG")[:-30], "damaged"),
    ("image", png_declaring(10_000, 10_000), "declares over"),
    ("image", png_declaring(2**30, 2**30), "declares over"),
    (
        "npy",
        npy_file(GREY).replace(b"(6, 5), }          ", b"(6, 50000000000), }"),
        "30 bytes follow",
    ),
    ("npy", npy_file(GREY)[:20], "header is damaged"),
    ("npy", npy_file(np.array([{}])), "never loaded"),
]


@pytest.mark.parametrize(("how", "value", "fragment"), BAD, ids=range(len(BAD)))
def test_what_does_not_decode_says_why(how, value, fragment):
    with pytest.raises(BadRecord, match=fragment):
        stacked(how, value)


@given(st.sampled_from(KNOWN), st.data())
def test_damage_gives_arrays_or_a_bad_record_and_nothing_else(known, data):
    value = bytearray(known[1])
    value[data.draw(st.integers(0, len(value) - 1))] = data.draw(st.integers(0, 255))
    value = bytes(value[: data.draw(st.sampled_from([None, len(value) // 2]))])
    assert isinstance(recognize(value)[0], str)
    try:
        assert len(stacked("auto", value)[1][0]) == 1
    except BadRecord as bad:
        assert bad.index == 0  # noqa: PT017


def test_unequal_shapes_name_the_record_even_at_an_equal_size():
    values = [datum(shape, bytes(6)) for shape in ([1, 2, 3], [1, 2, 3], [1, 3, 2])]
    with pytest.raises(BadRecord, match=r"u8:chw:1x3x2.*u8:chw:1x2x3.*--resize") as caught:
        stacked("datum", *values)
    assert caught.value.index == 2
    assert stacked("datum", *values, size=(4, 5))[1][0].shape == (3, 1, 4, 5)


def test_resizing_brings_grey_and_colour_of_any_size_together():
    files = [image_file(np.full(shape, 255, "u1")) for shape in [(3, 4), (9, 2, 3), (5, 5, 4)]]
    layout, (batch,) = stacked("image", *files, size=(2, 7))
    assert (layout, batch.shape, set(batch.flat)) == ("hwc", (3, 2, 7, 3), {255})


def test_raw_and_encoded_pixels_resize_alike():
    raw, encoded = datum(CHW.shape, CHW.tobytes()), encoded_datum(image_file(RGB))
    first, second = stacked("datum", raw, encoded, size=(9, 4))[1][0]
    np.testing.assert_array_equal(first, second)


def test_a_batch_that_outgrows_its_memory_is_refused():
    with pytest.raises(BadRecord, match="--batch-size"):
        stacked("image", *[image_file(RGB)] * 9, size=(300, 300))


@pytest.mark.parametrize(
    ("value", "kind", "shape"),
    [
        (KNOWN[0][1], "Datum", "u8:chw:3x6x5"),
        (KNOWN[2][1], "Datum", "PNG u8:hwc:6x5x3"),
        (KNOWN[4][1], "TensorProtos", "u8:hwc:6x5x3, i32:flat:1"),
        (image_file(RGB, "JPEG"), "JPEG", "u8:hwc:6x5x3"),
        (image_file(GREY, "PPM"), "PGM", "u8:hw:6x5"),
        (npy_file(np.zeros((2, 3, 4, 5))), "npy", "f64:2x3x4x5"),
        *((pickle.dumps({"a": 1}, protocol), "pickle", None) for protocol in (0, 2, 5)),
        (gzip.compress(b"x"), "gzip", None),
        (b' {"a": [1]}\n', "JSON", None),
        *((text.encode(), "text", None) for text in ["{not JSON}", "(é).", "P5 is a form", "10"]),
        (field(1, 5) + field(2, 5), "binary", None),
        (b"", "empty", None),
    ],
    ids=range(17),
)
def test_recognition(value, kind, shape):
    assert recognize(value)[:2] == (kind, shape)


@pytest.mark.parametrize("layout", LAYOUTS + BATCH_LAYOUTS)
def test_a_descriptor_parses_back_from_how_it_prints(layout):
    shape = "7" if layout == "flat" else "x".join("2345"[: len(layout)])
    for text in (f"{name}:{layout}:{shape}" for name in TYPES):
        assert str(parse_descriptor(text)) == text


@pytest.mark.parametrize(
    "text",
    ["u8", "u32:flat:1", "u8:whc:1x1x1", "u8:chw:3x32", "u8:hw:0x1", "u8:hw:-1x1", "u8:flat:"],
)
def test_a_bad_descriptor(text):
    with pytest.raises(UsageError):
        parse_descriptor(text)


def test_structured_arrays_stack():
    points = np.array([(1, 2), (3, 4)], [("x", "<f4"), ("y", ">i2")])
    _, (batch,) = stacked("npy", npy_file(points), npy_file(points))
    assert batch.tolist() == [[(1, 2), (3, 4)]] * 2


@pytest.mark.parametrize(
    ("code", "name"), {5: "?", 6: "u1", 7: "i1", 8: "<u2", 9: "<i2", 12: "<f2"}.items()
)
def test_small_types_may_be_stored_as_bytes(code, name):
    values = np.array([[0, 1, 100]]).astype(name)
    _, (batch,) = stacked("tensors", tensors(tensor([1, 3], code, 5, values.tobytes())))
    assert (batch.dtype, batch[0].tolist()) == (values.dtype, values.tolist())
