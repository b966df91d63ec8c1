"""What is particular to each format of rows."""

import codecs
import gzip
import json
import os
import re
import shlex
import struct
import sys
import zipfile

import deltalake
import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pytest
import zarr

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.backends.dataset import Dataset
from support.commands import assert_refused, cli, other_process, run_json, warning_codes
from support.databases import by_position, some_records, write_tar
from support.rows import (
    IS_ZARR_2,
    needs_zarr_3,
    rows_in,
    rows_of,
    some_arrays,
    table_of,
    write_arrow,
    write_hdf5,
    write_hugging_face,
    write_jsonl,
    write_megatron,
    write_npy,
    write_npz,
    write_zarr,
)

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ARRAYS = some_arrays(20)
ROWS = rows_of(ARRAYS)


def counts_of_the_choices(path, *flags):
    """Runs each command that the refusal prints."""
    assert_refused(done := cli("run", path, *flags), 3, "say what a record is")
    commands = re.findall(r"dbthroughput run (.*?)(?: ; |$)", done.stderr.strip())
    return [run_json(*shlex.split(x), "--passes", 1)["summary"]["items"] for x in commands]


def test_hugging_faces_splits_are_tables_and_its_caches_are_no_data(tmp_path):
    write_hugging_face(tmp_path / "train", [table_of(ARRAYS)] * 2)
    write_hugging_face(tmp_path / "test", [table_of(ARRAYS)[:5]])
    write_arrow(tmp_path / "train/cache-0123456789abcdef.arrow", ARRAYS, pa.ipc.new_stream)
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train", "test"]}')
    assert open_db(tmp_path).tables() == ["train", "test"]
    assert (rows_in(tmp_path, "test"), rows_in(tmp_path / "train")) == (ROWS[:5], ROWS * 2)
    assert run(tmp_path, passes=1, order="shuffle").summary.items == 45
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    assert_refused(cli("run", tmp_path), 3, "data-00001-of-00002.arrow, which is missing")


def test_hugging_faces_cache_is_found_from_its_root(tmp_path):
    (folder := tmp_path / "my-set/default/0.0.0/abc").mkdir(parents=True)
    (folder / "dataset_info.json").write_text("{}")
    for name in (
        "my-set-train-00000-of-00002",
        "my-set-train-00001-of-00002",
        "my-set-test",
        "cache-1f",
    ):
        write_arrow(folder / f"{name}.arrow", ARRAYS, pa.ipc.new_stream)
    assert [len(rows_in(tmp_path, split)) for split in ("train", "test")] == [40, 20]
    (folder / "my-set-train-00001-of-00002.arrow").unlink()
    assert_refused(cli("run", tmp_path), 3, "00001-of-00002.arrow is missing")


def test_a_stream_with_dictionaries_is_shuffled(tmp_path):
    batches = [
        pa.record_batch([pa.array(x).dictionary_encode()], ["x"]) for x in (["a", "b"], ["c"])
    ]
    write_arrow(tmp_path / "db", pa.Table.from_batches(batches), pa.ipc.new_stream)
    values = open_db(tmp_path / "db", option={"column": "x"}).get_many([b"00000002", b"00000001"])
    assert values == [b"c", b"b"]


def test_a_stream_cut_between_batches_is_incomplete(tmp_path):
    path = write_arrow(tmp_path / "db", ARRAYS, pa.ipc.new_stream)
    path.write_bytes(path.read_bytes()[:-8])
    assert warning_codes(run(path, passes=1)) == ["missing-parts"]
    assert_refused(cli("inspect", path, "--verify"), 3, "lacks the mark of its end")


def test_a_tensor_column_keeps_its_shape(tmp_path):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(ARRAYS["image"])
    path = write_arrow(tmp_path / "db", pa.table({"image": column, "label": ARRAYS["label"]}))
    assert rows_in(path) == ROWS


def write_unusual_hdf5(path):
    with h5py.File(path, "w") as file:
        file["obs/camera/depth"] = np.arange(6, dtype=">f4").reshape(3, 2)
        file["text"] = np.array(["é", "", "abc"], h5py.string_dtype())
        file["code"] = np.array([b"a", b"bc", b""])
        ragged = file.create_dataset("ragged", (3,), h5py.vlen_dtype("i2"))
        for row in range(3):
            ragged[row] = np.arange(row)
        file["compound"] = np.array(
            [(n, [n, 0.5]) for n in range(3)], [("a", "i1"), ("b", "f4", 2)]
        )
        file.create_dataset("packed", data=np.arange(3), **hdf5plugin.Zstd())
    return path


def test_hdf5_has_nested_groups_strings_ragged_rows_compounds_and_filters(tmp_path):
    path = write_unusual_hdf5(tmp_path / "db")
    rows = rows_in(path)
    assert rows[2] == {
        "code": b"",
        "compound": {"a": 2, "b": [2, 0.5]},
        "obs/camera/depth": [4, 5],
        "packed": 2,
        "ragged": [0, 1],
        "text": "abc",
    }
    sizes = [run(path, passes=1, order=order).summary.bytes for order in ("sequential", "shuffle")]
    assert sizes == [3 * (8 + 2 + 9 + 8 + 8) + 6 + 5] * 2


def test_a_missing_filter_is_named(tmp_path, monkeypatch):
    (tmp_path / "hdf5plugin.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = cli("run", write_unusual_hdf5(tmp_path / "db"), text=True)
    assert_refused(done, 3, "filter zstd", "pip install hdf5plugin")


def test_hdf5_takes_no_lock(tmp_path):
    path = write_hdf5(tmp_path / "db", ARRAYS)
    locking = (
        f"import fcntl; f = open({str(path)!r}); fcntl.flock(f, fcntl.LOCK_EX); print(flush=True)"
    )
    with other_process(locking):
        assert run(path, passes=1).summary.items == 20


def test_an_array_that_lies_in_other_files_is_refused(tmp_path):
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (3,))
    with h5py.File(tmp_path / "db", "w") as file:
        file.create_virtual_dataset("x", layout)
    assert_refused(cli("run", tmp_path / "db"), 3, "lies in other files")


@pytest.mark.parametrize("above", ["", "data/"])
def test_a_group_for_each_sample(above, tmp_path):
    with h5py.File(tmp_path / "db", "w") as file:
        for number in range(5):
            file[f"{above}s{number}/points"] = np.ones((number + 1, 3))
            file[f"{above}s{number}"].attrs["label"] = number
    option = {"record": "group"}
    with pytest.raises(DatabaseError, match=r"samples or splits.*--option record=group"):
        open_db(tmp_path / "db")
    assert rows_in(tmp_path / "db", option=option)[1] == {"points": [[1, 1, 1]] * 2, "@label": 1}
    with open_db(tmp_path / "db", option=option) as database:
        assert database.get_many([b"s3", b"00000003"]) == [dict(database.cursor())[b"s3"], None]
    found = run(tmp_path / "db", passes=1, order="shuffle", workers=2, option=option)
    assert found.summary.items == 5


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_groups_that_are_named_like_splits_are_tables(write, tmp_path):
    arrays = {
        f"{x}/{name}": y[:count]
        for x, count in [("train", 20), ("val", 3)]
        for name, y in ARRAYS.items()
    }
    assert rows_in(write(tmp_path / "db", arrays), "val") == ROWS[:3]


@pytest.mark.parametrize(
    ("write", "as_a_file"), [(write_hdf5, [1]), (write_zarr, [1]), (write_npz, [])]
)
def test_arrays_of_different_lengths_give_a_command_for_each(write, as_a_file, tmp_path):
    path = write(tmp_path / "my db", ARRAYS | {"mean": np.ones(3)})
    assert counts_of_the_choices(path) == [20, 3, *as_a_file]


def test_a_few_numbered_members_may_be_samples_or_splits(tmp_path):
    path = write_hdf5(tmp_path / "db", {f"cam{n}/image": ARRAYS["image"] for n in range(3)})
    assert counts_of_the_choices(path) == [3, 60, 1]


def test_hdf5_files_without_labels_may_be_samples_or_shards(tmp_path):
    for number in range(3):
        write_hdf5(tmp_path / f"{number}.h5", {"image": np.ones((8, 8)), "mask": np.ones((8, 8))})
    assert counts_of_the_choices(tmp_path) == [24, 3]


def test_parts_with_other_fields_are_refused(tmp_path):
    write_hdf5(tmp_path / "0.h5", ARRAYS)
    write_hdf5(tmp_path / "1.h5", {"weights": np.ones(9)})
    assert_refused(cli("run", tmp_path), 3, "1.h5", "other fields")


def test_images_and_their_labels_are_not_taken_for_two_shards(tmp_path):
    for name, array in ARRAYS.items():
        write_npy(tmp_path / f"{name}.npy", array)
    assert_refused(cli("run", tmp_path, "--type", "numpy"), 3, "other fields or shapes")


@pytest.mark.parametrize("pattern", ["", "*.npy"])
def test_npy_files_may_be_samples_or_shards(pattern, tmp_path):
    for number in range(3):
        write_npy(tmp_path / f"{number}.npy", ARRAYS["image"])
    assert counts_of_the_choices(tmp_path / pattern) == [3, 60]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_fortran_order_and_another_byte_order_give_the_same_values(save, tmp_path):
    numbers = np.arange(24.0).reshape(4, 3, 2)
    usual = list(open_db(write_npy(tmp_path / "c.npy", numbers)).cursor())
    unusual = np.asfortranarray(numbers.astype(">f8"))
    assert list(open_db(write_npy(tmp_path / "f.npy", unusual)).cursor()) == usual
    assert list(open_db(write_npz(tmp_path / "f.npz", {"array": unusual}, save)).cursor()) == usual


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_pickled_objects_never_run(tmp_path):
    cells = np.array([Trap(), None], object)
    paths = [write_npy(tmp_path / "a.npy", cells), write_npz(tmp_path / "a.npz", {"x": cells})]
    (store := tmp_path / "a.zarr").mkdir()
    settings = {"chunks": [2], "compressor": None, "dtype": "|O", "fill_value": None, "order": "C"}
    settings |= {"filters": [{"id": "pickle", "protocol": 4}], "shape": [2], "zarr_format": 2}
    (store / ".zarray").write_text(json.dumps(settings))
    (store / "0").write_bytes(cells.dumps())
    for path in [*paths, store]:
        assert_refused(cli("run", path, cwd=tmp_path), 3, "pickled objects")
    assert not (tmp_path / "sprung").exists()


def test_arrays_that_were_saved_in_turn_are_not_cut_short(tmp_path):
    (path := write_npy(tmp_path / "a.npy", np.ones(3))).write_bytes(path.read_bytes() * 2)
    assert_refused(cli("run", path), 3, "several arrays")


SEQUENCES = [np.arange(n % 7) + 300 for n in range(1, 40)]


@pytest.mark.parametrize("name", ["a.bin", "a.idx", "", "a.*"])
def test_megatrons_sequences_are_read_by_either_file(name, tmp_path):
    write_megatron(tmp_path / "a.bin", SEQUENCES)
    assert rows_in(tmp_path / name) == [{"tokens": each.tolist()} for each in SEQUENCES]
    total = run(tmp_path / name, passes=1, order="shuffle", prefetch=4).summary
    assert (total.items, total.bytes) == (39, 39 * 8 + 2 * sum(map(len, SEQUENCES)))


@pytest.mark.parametrize(
    ("name", "problem"), [("a.bin", "its index counts"), ("a.idx", "truncated")]
)
def test_a_cut_file_of_megatrons_is_refused(name, problem, tmp_path):
    write_megatron(tmp_path / "a.bin", SEQUENCES)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-10])
    assert_refused(cli("run", tmp_path), 3, problem)


def test_bare_tokens_need_their_type_and_a_length(tmp_path):
    np.arange(1000, 1025, dtype="u2").tofile(path := tmp_path / "train.bin")
    for arguments in [[path], [tmp_path], [path, "--type", "tokens"]]:
        assert_refused(cli("run", *arguments), 3, "--option dtype=", "--option length=")
    rows = rows_in(tmp_path, type="tokens", option={"dtype": "uint16", "length": "10"})
    assert rows == [{"tokens": list(range(start, start + 10))} for start in (1000, 1010)]
    with pytest.raises(DatabaseError, match="no whole number of uint32"):
        run(path, type="tokens", option={"dtype": "uint32", "length": "2"})


LINES = [
    '{"text": "caf\u00e9\u2028", "n": NaN}'.encode(),
    b'{"n": 123456789012345678901234567890}',
    b"{}",
]


@pytest.mark.parametrize("compress", [bytes, gzip.compress, zstd.compress])
@pytest.mark.parametrize(
    "content",
    [
        b"\n".join(LINES),
        b"\r\n".join(LINES) + b"\r\n",
        codecs.BOM_UTF8 + b"\n".join(LINES) + b"\n",
        b"\n \n" + b" \t\n\r\n".join(LINES) + b"\n\n",
        b"".join(codecs.BOM_UTF8 + line + b"\n" for line in LINES),
    ],
    ids=["no last newline", "CRLF", "a mark", "blank lines", "joined"],
)
def test_json_lines_as_people_save_them(content, compress, tmp_path):
    (path := tmp_path / "data.txt").write_bytes(compress(content[:20]) + compress(content[20:]))
    with open_db(path) as database:
        assert list(database.cursor()) == by_position(enumerate(LINES))
        if compress is bytes:
            assert database.get_many([b"00000002", b"00000000"]) == LINES[::-2]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'{"a": 1}\n{"a": 2} {"a": 3}\n', "record 1"),
        (b'{\n  "a": 1\n}\n', "not JSON Lines"),
        ('{"a": "é"}\n'.encode("latin-1"), "not UTF-8"),
        ('{"a": 1}\n'.encode("utf-16"), "UTF-16"),
    ],
)
def test_what_is_not_json_lines_says_why(content, problem, tmp_path):
    (tmp_path / "a.jsonl").write_bytes(content)
    assert_refused(cli("run", tmp_path / "a.jsonl", "--passes", 1), 3, problem)


def test_a_file_beside_its_compressed_copy_counts_once(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", ARRAYS)
    write_jsonl(tmp_path / "a.jsonl.gz", ARRAYS, gzip.compress)
    write_jsonl(tmp_path / "b.json.gz", ARRAYS, gzip.compress)
    write_jsonl(tmp_path / "c.json", ARRAYS)
    write_jsonl(tmp_path / "c.json.zst", some_arrays(3), zstd.compress)
    (tmp_path / "dataset_info.json").write_text('{\n"a": 1}')
    assert len(rows_in(tmp_path)) == len(rows_in(tmp_path / "[a-c].*")) == 63


def test_lines_about_other_data_are_not_taken_for_it(tmp_path):
    write_jsonl(tmp_path / "metadata.jsonl", some_arrays(2))
    for number in range(3):
        (tmp_path / f"{number}.jpg").write_bytes(b"\xff" * 999)
    assert counts_of_the_choices(tmp_path) == [4, 2]
    write_tar(tmp_path / "0.tar", some_records(7))
    assert run(tmp_path, passes=1).summary.items == 7


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=needs_zarr_3)])
def test_an_absent_chunk_is_the_fill_value(version, tmp_path):
    settings = {"shape": (6, 2), "chunks": (2, 2), "dtype": "i2", "fill_value": 7}
    array = zarr.open_array(
        str(tmp_path), mode="w", **settings, **{} if IS_ZARR_2 else {"zarr_format": version}
    )
    array[2:4] = 1
    assert [row["array"][0] for row in rows_in(tmp_path)] == [7, 7, 1, 1, 7, 7]
    assert run(tmp_path, order="shuffle", prefetch=4, passes=1).summary.items == 6


def test_zarr_has_text_and_an_array_without_metadata_is_not_passed_over(tmp_path):
    write_zarr(tmp_path, {"text": np.array(["é", ""], object), "n": np.arange(2)})
    assert rows_in(tmp_path) == [{"n": 0, "text": "é"}, {"n": 1, "text": ""}]
    (tmp_path / "n/.zarray").unlink()
    assert_refused(cli("run", tmp_path), 3, "n has no metadata")


def test_delta_reads_only_live_files_through_a_checkpoint_with_its_partitions(tmp_path):
    def write(numbers, mode):
        table = pa.table({"n": numbers, "day": [f"a b/{n % 2}" for n in numbers]})
        deltalake.write_deltalake(tmp_path, table, mode=mode, partition_by=["day"])

    write([100, 101], "error")
    write([1, 2], "overwrite")
    deltalake.DeltaTable(tmp_path).create_checkpoint()
    (tmp_path / f"_delta_log/{0:020}.json").unlink()
    write([3], "append")
    assert sorted(tuple(row.values()) for row in rows_in(tmp_path)) == [
        (1, "a b/1"),
        (2, "a b/0"),
        (3, "a b/1"),
    ]
    assert_refused(cli("run", next(tmp_path.glob("day=*"))), 3, "give the whole table")
    for file in tmp_path.glob("day=*0/*"):
        file.unlink()
    assert_refused(cli("run", tmp_path), 3, "which is missing")


def test_deletion_vectors_are_refused_by_name(tmp_path):
    deltalake.write_deltalake(tmp_path, pa.table({"n": [1]}))
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, **features}
    (tmp_path / f"_delta_log/{1:020}.json").write_text(json.dumps({"protocol": protocol}))
    assert_refused(cli("run", tmp_path), 3, "deletion vectors", "--job")


def hdf5_with(path, arrays):
    return write_hdf5(path, {name: np.asarray(cells) for name, cells in arrays.items()})


@pytest.mark.parametrize("write", [write_hdf5, write_zarr])
def test_groups_with_arrays_of_one_name_are_never_the_columns_of_a_row(write, tmp_path):
    scans = {f"{x}/{y}": np.ones((32, 4)) for x in ("ann", "bo", "cy") for y in ("image", "mask")}
    assert counts_of_the_choices(write(tmp_path / "scans", scans)) == [3, 96, 1]
    splits = {f"{x}/y": np.arange(rows) for x, rows in [("trainval", 40), ("test", 10)]}
    assert counts_of_the_choices(write(tmp_path / "splits", splits)) == [2, 50, 1]


def test_the_wells_of_a_plate_can_be_its_records(tmp_path):
    wells = {f"{row}/{column}/0/0": np.ones((5, 4)) for row in "AB" for column in "123"}
    assert counts_of_the_choices(write_zarr(tmp_path / "plate", wells))[:2] == [2, 6]


def test_an_answer_is_offered_only_if_it_suits_every_part(tmp_path):
    write_hdf5(tmp_path / "0.h5", ARRAYS | {"mean": np.ones(3)})
    write_hdf5(tmp_path / "1.h5", ARRAYS | {"spread": np.ones(3)})
    assert counts_of_the_choices(tmp_path) == [40, 2]


def test_a_pickled_array_is_not_among_the_columns_that_are_offered(tmp_path):
    path = write_npz(tmp_path / "a.npz", ARRAYS | {"notes": np.array([{}] * 20)})
    assert counts_of_the_choices(path) == [20]


def test_a_sparse_matrix_is_named(tmp_path):
    matrix = {"X/data": [1, 2], "X/indices": [0, 1], "X/indptr": [0, 1, 2], "obs": [7, 8]}
    path = hdf5_with(tmp_path / "db", matrix)
    assert_refused(cli("run", path), 3, "X is a sparse matrix")
    assert counts_of_the_choices(path) == [2, 1]


def test_a_file_with_references_can_be_one_record_for_every_command(tmp_path):
    with h5py.File(path := tmp_path / "db", "w") as file:
        file["time"], file["wind"] = np.arange(3.0), np.ones((5, 3))
        file["table"] = np.array([(1, "a")], [("n", "i4"), ("name", h5py.string_dtype())])
        file["time"].make_scale()
        file["wind"].dims[1].attach_scale(file["time"])
    whole = [path, "--option", "record=file"]
    assert cli("inspect", *whole).returncode == 0
    assert run_json(*whole, "--decode", "auto", "--passes", 1)["summary"]["items"] == 1
    copying = ["convert", path, tmp_path / "copy", *whole[1:], "--to-type", "lmdb"]
    assert_refused(cli(*copying), 3, "wind@DIMENSION_LIST", "--exclude")
    assert cli(*copying, "--exclude", "*@*").returncode == 0


def test_a_named_type_is_no_damage_and_a_file_may_be_open_already(tmp_path):
    with h5py.File(path := tmp_path / "db", "w") as file:
        file["kind"] = np.dtype([("a", "i4"), ("b", "f4")])
        file.create_dataset("rows", (7,), file["kind"])
    with h5py.File(path):
        assert rows_in(path) == [{"rows": {"a": 0, "b": 0}}] * 7
    assert cli("convert", path, tmp_path / "c.npy", "--to-type", "numpy").returncode == 0
    assert np.load(tmp_path / "c.npy")["rows"].dtype.names == ("a", "b")


@pytest.mark.parametrize("way", ["virtual", "link"])
def test_a_sample_that_lies_in_other_files_is_refused(way, tmp_path):
    write_hdf5(tmp_path / "other.h5", {"x": np.ones(3, "i8")})
    layout = h5py.VirtualLayout((3,), "i8")
    layout[:] = h5py.VirtualSource("gone.h5", "x", (3,))
    with h5py.File(path := tmp_path / "db", "w") as file:
        for number in range(20):
            file[f"s{number:02}/x"] = np.ones(3, "i8")
        del file["s19/x"]
        if way == "link":
            file["s19/x"] = h5py.ExternalLink("other.h5", "x")
        else:
            file.create_virtual_dataset("s19/x", layout)
    assert_refused(cli("inspect", path, "--verify"), 3, "lies in other files")
    assert_refused(cli("convert", path, tmp_path / "c", "--to-type", "lmdb"), 3, "in other files")


def test_inspect_counts_the_absent_chunks_of_zarr(tmp_path):
    path = write_zarr(tmp_path / "db", {"x": np.arange(1, 41)}, rows=10)
    (path / "x/2").unlink()
    field = json.loads(cli("inspect", path, "--format", "json").stdout)["layout"][0]
    assert (field["chunks"], field["absent_chunks"]) == (4, 1)


def test_a_table_of_the_paths_of_images_is_not_taken_for_the_images(tmp_path):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    images = pa.array([{"bytes": None, "path": "/photos/1.jpg"}] * 3, kind)
    path = write_arrow(tmp_path / "a.arrow", pa.table({"image": images}))
    assert_refused(cli("run", path), 3, "only the paths", "/photos/1.jpg")
    assert counts_of_the_choices(path) == [3]


def test_the_header_of_llm_c_is_no_tokens(tmp_path):
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, 2048
    (path := tmp_path / "a.bin").write_bytes(header.tobytes() + np.arange(2048, dtype="<u2").data)
    assert counts_of_the_choices(path) == [2]
    assert rows_in(path, option={"length": "4"})[0] == {"tokens": [0, 1, 2, 3]}


def test_the_index_of_fairseq_has_no_documents(tmp_path):
    sizes, offsets = np.array([3, 2], "<i4"), np.array([0, 6], "<i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQ", 1, 8, 2)
    (tmp_path / "a.idx").write_bytes(header + sizes.tobytes() + offsets.tobytes())
    np.arange(5, dtype="<u2").tofile(tmp_path / "a.bin")
    assert rows_in(tmp_path / "a.bin") == [{"tokens": [0, 1, 2]}, {"tokens": [3, 4]}]


@pytest.mark.parametrize(
    ("start", "name"),
    [(b"CDF\x01", "NetCDF-3"), (b"MATLAB 5.0 MAT-file", "MATLAB file older than 7.3")],
)
def test_an_older_relative_of_hdf5_is_named(start, name, tmp_path):
    (tmp_path / "data").write_bytes(start + bytes(200))
    assert_refused(cli("run", tmp_path / "data"), 3, name)


def test_a_zipped_zarr_is_named(tmp_path):
    with zipfile.ZipFile(tmp_path / "data.zip", "w") as archive:
        archive.writestr(".zgroup", "{}")
    assert_refused(cli("run", tmp_path / "data.zip"), 3, "zipped Zarr", "unzip")


def test_a_small_compressed_array_is_decoded_in_every_pass(tmp_path):
    path = write_hdf5(tmp_path / "db", {"x": np.arange(64)}, 64, compression="gzip")
    with Dataset.find(str(path)).database(0, print) as database:
        database.source("")  # as for timing
        table = database.table("")
        assert sum(batch.count for batch in table.batches(0)) == 64
        with h5py.File(path, locking=False) as file:
            chunk = file["x"].id.get_chunk_info(0)
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), bytes(chunk.size), chunk.byte_offset)
        with pytest.raises(OSError, match=r"filter|inflate"):
            list(table.batches(0))
