"""Pickles, msgpack, JSON, npz and compression, with values from their usual writers."""

import collections
import datetime
import gzip
import io
import json
import os
import pickle
import sys
import zipfile
import zlib

import lz4.frame
import msgpack
import msgpack_numpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput.records import codec
from dbthroughput.records.codecs import npz
from dbthroughput.records.decoding import Decoder
from dbthroughput.records.recognition import recognize
from dbthroughput.records.sample import BadRecord
from support.wire import assert_same, datum, image_file, npy_file, pixels

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

RGB = pixels(6, 5, 3)
POINTS = np.array([(1, (2, 3))], [("x", "<f4"), ("y", ">i2", (2,))])
COMPRESSORS = {
    "zlib": zlib.compress,
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "lz4": lz4.frame.compress,
}


def decoded(how, value, function=None, size=None):
    return Decoder(how.split("+"), function, size).samples([value], 1 << 20)[0].content


def npz_file(save=np.savez, **arrays):
    save(file := io.BytesIO(), **arrays)
    return file.getvalue()


def msgpack_value(content):
    return msgpack.packb(content, default=msgpack_numpy.encode)


PLAIN = {
    "text": "é",
    "numbers": (1, 2.5, 3j, True, None, 2**70),
    "bytes": [b"", b"\xff"],
    "sets": [{1}, frozenset({2})],
    "ordered": collections.OrderedDict(a=[1]),
    "arrays": [
        *(RGB, RGB[::2], np.asfortranarray(RGB), RGB.transpose(1, 2, 0), POINTS),
        *(np.array(5.0), np.zeros((0, 3)), np.array(["a", "bc"]), np.array([1], ">i4")),
        np.array(["2020-01-01"], "M8[ms]"),
        np.array([np.arange(2), "ragged"], object),
    ],
    "scalars": [np.float32(1.5), np.int64(-1), np.bool_(True), np.str_(""), np.str_("x")],
}


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("how", ["pickle", "auto"])
def test_a_pickle_of_plain_data_loads_as_it_usually_does(how, protocol):
    value = pickle.dumps(PLAIN, protocol)
    assert_same(decoded(how, value), pickle.loads(value))


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    ),
    st.integers(2, 5),
)
def test_no_plain_data_hides_a_class_that_follows_it(content, protocol):
    assert_same(decoded("pickle", pickle.dumps([content], protocol)), [content])
    with pytest.raises(BadRecord, match=r"needs posix\.getpid"):
        decoded("pickle", pickle.dumps([content, Reduced(os.getpid, ())], protocol))


def test_pickles_of_either_numpy_and_of_python_2():
    value = pickle.dumps(RGB, 2)
    for package in (b"numpy.core", b"numpy._core"):
        renamed = value.replace(b"numpy._core", b"numpy.core").replace(b"numpy.core", package)
        assert_same(decoded("pickle", renamed), RGB)
    assert decoded("pickle", b"\x80\x02}U\x01aU\x01\xffs.") == {b"a": b"\xff"}


class Reduced:
    def __init__(self, *recipe):
        self.recipe = recipe

    def __reduce__(self):
        return self.recipe


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_runs_no_code_and_the_refusal_says_how_to_opt_in(protocol, tmp_path):
    value = pickle.dumps({"a": Reduced(os.mkdir, (str(tmp_path / "ran"),))}, protocol)
    for how, wrapped, chain in [
        ("pickle", value, "pickle:loads"),
        ("auto", value, "pickle:loads"),
        ("zlib+pickle", zlib.compress(value), "zlib+pickle:loads"),
        ("gzip+auto", gzip.compress(zlib.compress(value)), "gzip+zlib+pickle:loads"),
    ]:
        with pytest.raises(BadRecord, match=r"needs posix\.mkdir") as caught:
            decoded(how, wrapped)
        assert str(caught.value).endswith(f"--decode {chain}")
    assert recognize(value).fields == [("a", "posix.mkdir", ())]
    assert not (tmp_path / "ran").exists()


def test_numpy_cannot_be_made_to_take_bytes_for_objects():
    rebuild, arguments, _ = np.array([None]).__reduce__()
    unflagged = Reduced(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
    for recipe in [
        Reduced(np.ndarray, ((1,), np.dtype("O"), b"AAAAAAAA")),
        Reduced(rebuild, arguments, (1, (1,), unflagged, False, b"AAAAAAAA")),
        Reduced(rebuild, arguments, (1, (9999,), np.dtype("O"), False, [None])),
        Reduced(rebuild, arguments, (1, (10**12,), np.dtype("f8"), False, b"")),
        Reduced(bytearray, (10**12,)),
    ]:
        with pytest.raises(BadRecord, match="damaged"):
            decoded("pickle", pickle.dumps(recipe))


def test_a_pickle_that_holds_or_doubles_itself_is_refused():
    circle, doubling = [], [0] * 100_000
    circle.append(circle)
    for _ in range(60):
        doubling = [doubling, doubling]
    for content in (circle, doubling):
        with pytest.raises(BadRecord, match="which are the limits"):
            decoded("pickle", pickle.dumps(content))


ASE = {
    "positions": {"__ndarray__": [[1, 2], "float64", [0.5, 1]]},
    "pbc": {"__ndarray__": [[2], "bool", [True, False]]},
    "waves": {"__ndarray__": [[1], "complex128", [1, 2]]},
    "energy": float("nan"),
}
DEEPMD = {"type": "<i2", "shape": [1, 2], "data": b"\1\0\2\0"}
NO_ARRAY = {"type": "jpeg", "data": b"xx"}
KNOWN = [
    (
        "msgpack",
        msgpack_value(["id", RGB, np.float32(2), POINTS]),
        ["id", RGB, np.float32(2), POINTS],
    ),
    ("msgpack", msgpack.packb({"a": DEEPMD, 1: NO_ARRAY}), {"a": np.int16([[1, 2]]), 1: NO_ARRAY}),
    ("msgpack", msgpack.packb([{b"type": "u1", b"data": b"\7"}]), [np.uint8([7])]),
    ("msgpack", msgpack.packb({"file": [image_file(RGB)]}), {"file": [RGB]}),
    (
        "json",
        json.dumps(ASE).encode(),
        {
            "positions": np.array([[0.5, 1]]),
            "pbc": np.array([True, False]),
            "waves": np.array([1 + 2j]),
            "energy": float("nan"),
        },
    ),
    ("json", b'\xef\xbb\xbf [1, {"data": 2}]', [1, {"data": 2}]),
    ("npz", npz_file(a=RGB, b=np.array(3)), {"a": RGB, "b": np.array(3)}),
    ("npz", npz_file(np.savez_compressed, a=POINTS), {"a": POINTS}),
    ("pickle", pickle.dumps((image_file(RGB), 7)), (RGB, 7)),
    ("pickle", pickle.dumps([np.frombuffer(image_file(RGB), "u1")[:, None]]), [RGB]),
    ("pickle", pickle.dumps([b"\xff\xd8\xff" + bytes(99)]), [b"\xff\xd8\xff" + bytes(99)]),
    ("npy", npy_file(RGB), RGB),
    ("datum", datum([1, 1, 1], b"\5", 7), (np.uint8([[[5]]]), np.array(7, "i4"))),
]


@pytest.mark.parametrize(("how", "value", "expected"), KNOWN, ids=range(len(KNOWN)))
def test_each_value_decodes_by_name_and_by_auto_however_it_is_compressed(how, value, expected):
    for name in (how, "auto"):
        assert_same(decoded(name, value), expected)
        for wrapper, compress in COMPRESSORS.items():
            assert_same(decoded(f"{wrapper}+{name}", compress(value)), expected)
            assert_same(decoded("auto", compress(value)), expected)
            assert recognize(compress(value)).kind == f"{wrapper}+{how}"


@given(st.sampled_from(KNOWN), st.sampled_from([bytes, *COMPRESSORS.values()]), st.data())
def test_damage_gives_a_sample_or_a_bad_record_and_nothing_else(known, compress, data):
    value = bytearray(compress(known[1]))
    value[data.draw(st.integers(0, len(value) - 1))] = data.draw(st.integers(0, 255))
    value = bytes(value[: data.draw(st.sampled_from([None, len(value) // 2]))])
    assert isinstance(recognize(value).kind, str)
    try:
        decoded("auto", value)
    except BadRecord as bad:
        assert bad.index == 0  # noqa: PT017


@pytest.mark.parametrize("name", COMPRESSORS)
def test_compressed_data_is_read_whole_or_refused(name, monkeypatch):
    compress = COMPRESSORS[name]
    assert decoded(name, compress(b"ab") + compress(bytes(100_000))) == b"ab" + bytes(100_000)
    monkeypatch.setattr(codec, "MAX_DECOMPRESSED_BYTES", 1000)
    assert decoded(name, compress(bytes(1000))) == bytes(1000)
    for value, fragment in [
        (compress(bytes(1001)), "the limit"),
        (compress(bytes(600)) * 2, "the limit"),
        (compress(RGB.tobytes())[:-3], "cut short"),
        (compress(b"a") + b"junk after it", "damaged"),
        (pickle.dumps([0] * 9), "looks like pickle"),
    ]:
        with pytest.raises(BadRecord, match=fragment):
            decoded(name, value)


def test_an_npz_has_the_same_limit(monkeypatch):
    monkeypatch.setattr(npz, "MAX_DECOMPRESSED_BYTES", 1000)
    with pytest.raises(BadRecord, match="the limit"):
        decoded("auto", npz_file(np.savez_compressed, a=np.zeros(1000)))


def zip_file():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", b"")
    return file.getvalue()


BAD = [
    ("json+zlib", zlib.compress(b"{}"), r"looks like zlib\+json"),
    ("json+zlib", b"{}", "json gives dict, and zlib needs bytes"),
    ("auto", zlib.compress(bytes(20)), "what it decompresses to is none of"),
    ("auto", pickle.dumps(PLAIN)[:-9], "pickle is damaged"),
    ("auto", pickle.dumps([datetime.date.min]), "needs datetime.date"),
    ("auto", pickle.dumps([image_file(pixels(60, 60), "JPEG")[:-900]]), "image is damaged"),
    ("auto", msgpack.packb(DEEPMD | {"shape": [3]}), "array in it is damaged"),
    ("auto", msgpack_value([np.array([{}])]), "never loaded"),
    ("auto", npz_file(a=np.array([{}])), "never loaded"),
    ("npz", zip_file(), "not of npy files"),
    ("json", b"[" * 100_000, "not JSON"),
    ("msgpack", b"\x91" * 100_000, "not msgpack"),
]


@pytest.mark.parametrize(("how", "value", "fragment"), BAD, ids=range(len(BAD)))
def test_what_does_not_decode_says_why(how, value, fragment):
    with pytest.raises(BadRecord, match=fragment):
        decoded(how, value)


def test_a_function_at_the_end_gets_arrays_of_its_own_and_images_as_they_are_stored():
    def function(content):
        content["array"] += 1
        return content["array"], content["file"], len(content["file"])

    file = image_file(RGB)
    value = zlib.compress(pickle.dumps({"array": np.zeros(2), "file": file}, 4))
    for how in ("zlib+pickle", "auto"):
        assert_same(decoded(how, value, function), (np.ones(2), RGB, len(file)))


def test_fields_have_names_types_and_shapes():
    content = {"x": (image_file(RGB), 1), "in": {"a": np.float32([[1]]), "b": [[1, 2]]}, "w": ["a"]}
    assert recognize(pickle.dumps(content)).fields == [
        ("x[0]", "PNG u8", (6, 5, 3)),
        ("x[1]", "int", ()),
        ("in.a", "f32", (1, 1)),
        ("in.b", "list of int", (1, 2)),
        ("w", "list of text", (1,)),
    ]


@pytest.mark.parametrize(
    "value",
    [
        b"",
        b"OPEN",
        b"42",
        b"[unk]",
        b"(a cat.",
        b'"quoted"',
        b"P2 stairs",
        "ça va".encode("latin-1") * 9,
        b"\7\0\0\0",
        b"\xc0",
    ],
)
def test_a_value_that_needs_no_decoding_is_passed_on(value):
    assert decoded("auto", value) == decoded("auto", zlib.compress(value)) == value


@pytest.mark.parametrize(
    ("value", "fragment"),
    [(b'{"cut": [1, 2', "is none of"), (pickle.dumps(1) + pickle.dumps([2]), "more follows")],
)
def test_half_a_value_is_not_passed_off_as_whole(value, fragment):
    with pytest.raises(BadRecord, match=fragment):
        decoded("auto", value)
