"""Real databases from other projects, with their right answers in expected.tsv."""

import csv
import json
import os
from pathlib import Path

import pytest

from dbthroughput import open_db, run
from support.commands import assert_refused, cli, run_json, warning_codes, without_warnings
from support.databases import ENGINES, WRITERS, crc_of, snapshot

SAMPLES = os.environ.get("DBTHROUGHPUT_SAMPLES")
LINES = Path(SAMPLES, "expected.tsv").read_text().splitlines() if SAMPLES else []
ROWS = list(csv.DictReader(LINES, delimiter="\t"))
READABLE = [row for row in ROWS if row["outcome"] == "reads"]
REFUSED = [row for row in ROWS if row not in READABLE]
KINDS = {
    "caffe-mnist-leveldb": {"Datum": 10_000},
    "realesrgan-gt": {"PNG": 2},
    "mmocr-imgs": {"JPEG": 10, "text": 11},
    "matsciml-oqmd/data.lmdb": {"pickle": 200},
    "pinn-minidb/eval.minidb": {"TensorProtos": 6724},
}

pytestmark = pytest.mark.skipif(not SAMPLES, reason="DBTHROUGHPUT_SAMPLES is not set")


@pytest.fixture(autouse=True)
def _samples_stay_untouched():
    before = snapshot(Path(SAMPLES))
    yield
    assert snapshot(Path(SAMPLES)) == before


def for_each(rows):
    return pytest.mark.parametrize("row", rows, ids=[row["path"] for row in rows])


def on_each_engine(rows):
    cases = [(row, e) for row in rows for e in ENGINES if row["type"] in WRITERS or e == "python"]
    ids = [f"{row['path']}-{engine}" for row, engine in cases]
    return pytest.mark.parametrize(("row", "engine"), cases, ids=ids)


@on_each_engine(READABLE)
def test_one_pass_gives_the_known_answer(row, engine):
    result = run_json(Path(SAMPLES, row["path"]), "--engine", engine, "--passes", 1, "--checksum")
    assert (result["database"]["type"], result["workload"]["engine"]) == (row["type"], engine)
    assert result["summary"]["items"] == int(row["records"])
    assert result["summary"]["bytes"] == int(row["key_bytes"]) + int(row["value_bytes"])
    assert result["summary"]["crc32"] == int(row["crc32"])
    assert warning_codes(result) == ["checksum"]
    assert result["database"]["records"] in (None, int(row["records"]))


@for_each(READABLE)
def test_the_library_reads_the_same(row):
    with open_db(Path(SAMPLES, row["path"])) as database:
        assert crc_of(database.cursor()) == int(row["crc32"])


@on_each_engine(READABLE)
@pytest.mark.parametrize("order", ["sequential", "shuffle"])
def test_parallel_readers_cover_it(row, order, engine):
    path = Path(SAMPLES, row["path"])
    total = run(path, engine=engine, order=order, threads=3, passes=1).summary
    assert total.items == int(row["records"])
    assert total.bytes == int(row["key_bytes"]) + int(row["value_bytes"])


@on_each_engine(REFUSED)
def test_what_cannot_be_read_is_refused(row, engine):
    path = Path(SAMPLES, row["path"])
    cause = row["outcome"].removeprefix("refused: ")
    assert_refused(cli("run", path, "--engine", engine), 3, path, cause)


@for_each(READABLE)
def test_inspect_verifies_and_counts_it(row):
    found = json.loads(
        cli("inspect", Path(SAMPLES, row["path"]), "--verify", "--format", "json").stdout
    )
    assert (found["records"], found["value_sizes"]["total"]) == (
        int(row["records"]),
        int(row["value_bytes"]),
    )
    assert found["value_kinds"] == KINDS.get(row["path"], found["value_kinds"])


def test_mnist_decodes_to_its_labels_and_pixels(tmp_path):
    (tmp_path / "sums.py").write_text("def show(data, labels): print(data.sum(), *labels)")
    flags = ["--decode", "datum", "--consumer", "sums:show", "--passes", 1, "--format", "json"]
    done = cli("run", Path(SAMPLES, "caffe-mnist-leveldb"), *flags, cwd=tmp_path)
    batches = [list(map(int, line.split())) for line in without_warnings(done.stderr).splitlines()]
    labels = [label for _, *labels in batches for label in labels]
    assert labels[:10] == [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]
    assert (sum(labels), sum(batch[0] for batch in batches)) == (44_434, 264_923_200)


@pytest.mark.parametrize(
    ("name", "options", "records"),
    [
        ("pinn-minidb/eval.minidb", {"decode": "tensors"}, 6724),
        ("realesrgan-gt", {"decode": "image", "resize": "64x64"}, 2),
        ("mmocr-imgs", {"decode": "auto", "resize": "32x100", "prefix": "image-"}, 10),
    ],
)
def test_the_others_decode(name, options, records):
    assert run(Path(SAMPLES, name), to="f32:nchw", passes=1, **options).summary.items == records
