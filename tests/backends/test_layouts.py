"""Which data a folder holds, and whether that is all of it."""

import random
import struct
from contextlib import closing

import numpy as np
import pyarrow as arrow
import pytest
from pyarrow import parquet

from dbthroughput import DatabaseError, run
from dbthroughput.backends.conventions import find_holes
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.tar.native_cursor import starts_with_a_header
from support import databases
from support.commands import assert_refused, cli
from support.databases import some_records, tar_bytes, tfrecord_bytes

UUID = "4805f816-a859-4b75-8659-285a6617386f"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make(tmp_path):
    """Each name says what its file holds. A Parquet file or a TFRecord has 10 records."""

    def make(*names, column="image"):
        for path in (tmp_path / "d" / name for name in names):
            path.parent.mkdir(parents=True, exist_ok=True)
            if "tfrecord" in path.name:
                path.write_bytes(tfrecord_bytes([b"value"] * 10))
            elif path.suffix == ".tar":
                path.write_bytes(tar_bytes([(f"a.{column}".encode(), b"x")]))
            elif ".parquet" in path.name or path.name == "_metadata" or "blobs" in path.parts:
                parquet.write_table(arrow.table({column: [b"x"] * 10}), path)
            else:
                path.write_text("{}")
        return tmp_path / "d"

    return make


def items(name="d"):
    return run(name, passes=1).summary.items


def with_tar_checksum(block):
    block = block[:148] + b" " * 8 + block[156:]
    return block[:148] + b"%06o\0 " % sum(block) + block[156:]


def test_no_value_makes_a_file_pass_for_another_format(tmp_path):
    for name, empty in [
        ("tfrecord", tfrecord_bytes([bytes(600)])),
        ("minidb", databases.minidb_bytes([(b"0000", bytes(600))])),
    ]:
        for content in [
            with_tar_checksum(empty[:512]) + empty[512:],
            empty[:16] + struct.pack("=I", 0xBEEFC0DE) + empty[20:],
        ]:
            (tmp_path / "db").write_bytes(content)
            assert Dataset.find("db").backend.name == name
    (tmp_path / "db").write_bytes(tar_bytes([(b"PAR1.txt", b"x")]))
    assert Dataset.find("db").backend.name == "tar"


def test_random_values_never_pass_for_a_tar():
    chance = random.Random(0)
    blocks = (b"a" * 100 + chance.randbytes(412) for _ in range(200_000))
    assert not any(map(starts_with_a_header, blocks))


@pytest.mark.parametrize("kind", ["u2", "i4"])
def test_an_array_of_tokens_is_no_damaged_minidb(kind, tmp_path):
    tokens = np.random.default_rng(0).integers(0, 50_000, 100_000).astype(kind)
    tokens.view("u2")[:4] = 464, 0, 318, 0
    tokens.tofile(tmp_path / "tokens")
    assert_refused(cli("run", "tokens"), 3, "not a database of a known type")


@pytest.mark.parametrize(
    ("marks", "name"),
    [
        ("_delta_log/0.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("shard.00000.mds", "MDS"),
    ],
)
def test_a_format_with_its_own_index_is_refused_by_name(marks, name, make):
    make(marks, "data/year=1/part-0.parquet")
    for path in ["d", *["d/data/year=1", "."] * (name != "MDS")]:
        assert_refused(cli("run", path), 3, name)
    assert items("d/data/*/*.parquet") == 10


def test_what_spark_leaves_beside_the_parts_is_no_data(make):
    make("_metadata", "_SUCCESS", "_temporary/0/part-9.parquet", "_id=1/a.parquet", "b.parquet")
    assert (items(), Dataset.find("d").missing) == (20, ())


@pytest.mark.parametrize("part", ["train-{}-of-2.parquet", "train-{}.tar"])
def test_an_archive_beside_shards_is_left_out(part, make):
    make("scripts.tar", column="py")
    folder = make(part.format(0), part.format(1))
    assert Dataset.find("d").left_out == ("d/scripts.tar",)
    assert len(Dataset.find(str(folder)).parts) == 2


def test_a_hub_cache_gives_the_main_revision_once(make):
    folder = make("blobs/aa", "blobs/bb")
    for name in ["old/x.parquet", "new/x.parquet", "new/y.parquet"]:
        (link := folder / "snapshots" / name).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("../../blobs/aa")
    assert_refused(cli("run", "d"), 3, "several revisions", "d/snapshots/old")
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("new")
    assert items() == 20


def test_of_two_datasets_the_layout_names_one_or_the_choices_are_listed(make):
    make("meta/episodes/file-000.parquet", "meta/episodes/file-001.parquet", column="task")
    make("data/file-000.parquet", "data/file-001.parquet", "data/file-002.parquet")
    assert_refused(
        cli("run", "d"), 3, "'d/data/file-*.parquet'", "'d/meta/episodes/file-*.parquet'"
    )
    assert items("d/data/file-*.parquet") == 30
    make("meta/info.json")
    assert items() == 30


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        ("t-00000-of-00003 t-00002-of-00003", ["t-00001-of-00003"]),
        ("t-0-of-3 t-1-of-3", ["t-2-of-3"]),
        ("t-2-of-3-ab.x t-3-of-3-cd.x", ["t-1-of-3*"]),
        ("t-1-of-2 t-2-of-2 v-0-of-1", []),
        ("000.tar 001.tar 004.tar", ["002.tar", "003.tar"]),
        ("p8 p9 p11", ["p10"]),
        ("s0/data.mdb s2/data.mdb", ["s1/data.mdb"]),
        ("r0-00 r0-01 r1-00 r1-02", ["r1-01"]),
        ("0000 1000 3000", ["2000"]),
        ("train-00 train-01 val-07 val-08", []),
        ("n1 n10 n100", []),
        ("2018 2019 2021", []),
        ("2024-01-05 2024-01-08", []),
        (f"part-00000-{UUID} part-00003-{UUID}", []),
        ("k=1/part.0 k=1/part.2", []),
    ],
)
def test_names_show_their_holes(names, missing):
    assert find_holes(names.split()) == (len(missing), missing)


def cut_log(folder):
    with closing(databases.plyvel.DB(str(folder), create_if_missing=True)) as database:
        for key, value in some_records():
            database.put(key, value)
    log = max(folder.glob("*.log"))
    log.write_bytes(log.read_bytes()[:30_001])


@pytest.mark.parametrize(
    ("names", "heading", "cause"),
    [
        ("a.tfrecord-0-of-3 a.tfrecord-2-of-3", "2 of 3 parts", "a.tfrecord-1-of-3 is missing"),
        ("0.tfrecord 1.tfrecord.part", "1 of 2 parts", "1.tfrecord.part is unfinished"),
        ("0.tfrecord .1.tfrecord.Xa3bQ9", "1 of 2 parts", "unfinished"),
        ("0.tfrecord 0.tfrecord.aria2", "incomplete", "unfinished"),
        ("0.tfrecord _temporary/1.tfrecord", "incomplete", "_temporary is unfinished"),
        ("", "incomplete", "ends inside a record"),
    ],
)
def test_incomplete_data_is_timed_but_neither_copied_nor_verified(names, heading, cause, make):
    folder = make(*names.split())
    if not names:
        cut_log(folder)
    assert heading in cli("run", "d", "--passes", 1).stdout.splitlines()[0]
    assert run("d", passes=1).summary.epoch_seconds is None
    for command in ["inspect d --verify", "convert d copy --to-type minidb"]:
        assert_refused(cli(*command.split()), 3, cause, "--allow-incomplete")
        done = cli(*command.split(), "--allow-incomplete")
        assert (done.returncode, "no damage" in done.stdout) == (0, False)


def test_what_the_user_names_is_taken_as_meant(make):
    make("a.tfrecord-0-of-3", "a.tfrecord-2-of-3")
    for name in ["d/*", "d/a.tfrecord-0-of-3"]:
        assert run(name, passes=1).summary.epoch_seconds
        assert cli("inspect", name, "--verify").returncode == 0


def test_a_url_of_another_kind_is_refused_without_a_loader():
    with pytest.raises(DatabaseError, match=r"hdfs://data/a\.tar: we read local files and s3"):
        run("hdfs://data/a.tar")


def test_a_part_with_an_unusual_name_is_never_dropped_in_silence(make):
    folder = make("a.tfrecord", "_b.tfrecord")
    (folder / "TRAIN").write_bytes((folder / "a.tfrecord").read_bytes())
    assert (items(), Dataset.find("d").left_out) == (30, ())
    assert items("d/*.tfrecord") == 20


def test_a_name_with_an_underscore_is_no_part_among_numbered_ones(make):
    make("part-0.tfrecord", "part-1.tfrecord", "_sample.tfrecord")
    assert (items(), Dataset.find("d").left_out) == (20, ("d/_sample.tfrecord",))
