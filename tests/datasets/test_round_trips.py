"""Made-up rows go into another format and back. Their own library must find them as they were."""

import itertools
import re
from contextlib import nullcontext

import h5py
import numpy as np
import pyarrow as pa
import pytest
import zarr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from support.commands import cli
from support.rows import IS_ZARR_2, write_arrow

ENDINGS = {"arrow": "arrow", "hdf5": "h5", "numpy": "npz", "parquet": "parquet", "zarr": "zarr"}
NUMBERS = ["?", "i1", "u2", "<i4", ">i4", "i8", "u8", "f2", "f4", ">f8", "c8"]
TEXT = st.text("ab é/\n", max_size=4)
NAMES = st.sampled_from(["x", "label", "obs/depth", "obs/é b", "a/b/c"])
VALUES = st.one_of(
    st.booleans(), st.integers(-(2**63), 2**63 - 1), st.floats(), TEXT, st.just([0.5, 2.0])
)
ATTRIBUTES = st.dictionaries(st.sampled_from(["unit", "scale"]), VALUES, max_size=2)
CELLS = {
    pa.bool_(): st.booleans(),
    pa.int16(): st.integers(-9, 9),
    pa.uint64(): st.integers(0, 2**64 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.string(): TEXT,
    pa.binary(): st.binary(max_size=3),
    pa.timestamp("us"): st.integers(0, 2**40),
    pa.list_(pa.int32()): st.lists(st.integers(0, 9), max_size=3),
    pa.list_(pa.float64(), 2): st.lists(st.floats(allow_nan=False), min_size=2, max_size=2),
}

seeded = settings(max_examples=10, derandomize=True, suppress_health_check=list(HealthCheck))
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # zarr's, of types
_numbers = itertools.count()


@st.composite
def trees(draw):
    """Gives arrays and attributes, each by its path."""
    rows, names = draw(st.integers(1, 5)), draw(st.lists(NAMES, min_size=1, unique=True))
    shapes = st.sampled_from([(rows,), (rows, 1), (rows, 2, 3)])
    own = {name: draw(arrays.arrays(st.sampled_from(NUMBERS), shapes)) for name in names}
    splits = draw(st.sampled_from([[""], [""], ["train/", "val/"]]))
    found = {split + name: array for split in splits for name, array in own.items()}
    owners = ["", *found, *(path.rpartition("/")[0] for path in found), f"{splits[0]}notes"]
    return found, draw(st.dictionaries(st.sampled_from(owners), ATTRIBUTES, max_size=3))


@st.composite
def tables(draw):
    rows, columns = draw(st.integers(1, 5)), {}
    for number, kind in enumerate(draw(st.lists(st.sampled_from(list(CELLS)), min_size=1))[:3]):
        cell = CELLS[kind] | st.none() if draw(st.integers(0, 4)) == 4 else CELLS[kind]
        columns["xyz"[number]] = pa.array(draw(st.lists(cell, min_size=rows, max_size=rows)), kind)
    return pa.table(columns, metadata=draw(st.dictionaries(st.just("note"), TEXT)) or None)


def opened(path, mode):
    if path.suffix == ".h5":
        return h5py.File(path, mode)
    return nullcontext(zarr.open_group(str(path), mode=mode))


def write_tree(path, found, attributes):
    with opened(path, "w") as root:
        for name, array in found.items():
            is_new = path.suffix == ".zarr" and not IS_ZARR_2
            create = root.create_array if is_new else root.create_dataset
            create(name, shape=array.shape, dtype=array.dtype)[:] = array
        for owner, own in attributes.items():
            node = root if not owner else root[owner] if owner in root else root.create_group(owner)
            node.attrs.update(own)
    return path


def facts_of_tree(path):
    def facts(node, name):
        for key, value in node.attrs.items():
            yield f"{name}@{key}", repr(np.asarray(value).tolist())
        if hasattr(node, "shape"):
            cells = node[...]
            yield name, (cells.dtype.name, cells.shape, repr(cells.tolist()))
        else:
            for member in node:
                yield from facts(node[member], f"{name}/{member}")

    with opened(path, "r") as root:
        return dict(facts(root, ""))


def there_and_back(source, own_type, to_type):
    """Returns the second copy, or None if the first is refused, by name and before it starts."""
    copy, back = (
        source.with_stem(x).with_suffix(f".{y}")
        for x, y in [("copy", ENDINGS[to_type]), ("back", ENDINGS[own_type])]
    )
    if (done := cli("convert", source, copy, "--to-type", to_type)).returncode:
        assert re.search(r"(attribute|field|table) '.*'", done.stderr), done.stderr
        assert not re.search("read back|Error", done.stderr), done.stderr
        assert not copy.exists()
        return None
    done = cli("convert", copy, back, "--to-type", own_type)
    assert done.returncode == 0, done.stderr
    return back


@pytest.mark.parametrize("to_type", ENDINGS)
@pytest.mark.parametrize("own_type", ["hdf5", "zarr"])
def test_arrays_and_attributes_come_back(own_type, to_type, tmp_path):
    copied = []

    @seeded
    @given(trees())
    def check(tree):
        (folder := tmp_path / str(next(_numbers))).mkdir()
        source = write_tree(folder / f"source.{ENDINGS[own_type]}", *tree)
        if back := there_and_back(source, own_type, to_type):
            assert facts_of_tree(back) == facts_of_tree(source)
            copied.append(back)

    check()
    assert copied


@pytest.mark.parametrize("to_type", ENDINGS)
def test_columns_come_back(to_type, tmp_path):
    copied = []

    @seeded
    @given(tables())
    def check(table):
        (folder := tmp_path / str(next(_numbers))).mkdir()
        if back := there_and_back(write_arrow(folder / "source.arrow", table), "arrow", to_type):
            found = pa.ipc.open_file(back).read_all()
            assert found.to_pydict() == table.to_pydict()
            for field in table.schema:
                kind = found.schema.field(field.name).type
                if pa.types.is_list(field.type):  # lists of one length become an axis of an array
                    assert kind.value_type == field.type.value_type
                else:
                    assert kind == field.type
            assert (found.schema.metadata or {}) == (table.schema.metadata or {})
            copied.append(back)

    check()
    assert copied
