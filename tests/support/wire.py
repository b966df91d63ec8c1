"""Caffe's and Caffe2's messages, written byte by byte, so that our declarations are tested too."""

import io
import struct

import numpy as np
from PIL import Image


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def datum(shape, data, label=0):
    head = b"".join(field(number, size) for number, size in enumerate(shape, 1))
    body = field(4, data) if isinstance(data, bytes) else b"".join(field(6, x) for x in data)
    return head + body + field(5, label)


def encoded_datum(file, label=0):
    return field(4, file) + field(5, label) + field(7, 1)


def tensor(dims, data_type, number, content, name=None):
    """A list of integers is packed."""
    packed = content if isinstance(content, bytes) else b"".join(map(varint, content))
    parts = [*(field(1, size) for size in dims), field(2, data_type) if data_type else b""]
    return b"".join([*parts, field(number, packed), b"" if name is None else field(7, name)])


def tensors(*each):
    return b"".join(field(1, one) for one in each)


def as_named_tensors(records):
    return [(key, tensor([len(value)], 3, 5, value, key)) for key, value in records]


def pixels(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def image_file(array, name="PNG", mode=None):
    file, image = io.BytesIO(), Image.fromarray(array)
    (image.convert(mode) if mode else image).save(file, name)
    return file.getvalue()


def npy_file(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def assert_same_array(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_array_equal(found, expected)


def assert_same(found, expected):
    """Of nested samples: the same containers, types and values."""
    assert type(found) is type(expected)
    if isinstance(expected, dict):
        assert_same([*found.items()], [*expected.items()])
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype.newbyteorder("=")) == (
            expected.shape,
            expected.dtype.newbyteorder("="),
        )
        if expected.dtype.hasobject:
            assert_same(found.tolist(), expected.tolist())
        else:
            assert found.astype(expected.dtype).tobytes() == expected.tobytes()
    else:
        assert found == expected or repr(found) == repr(expected) == "nan"
