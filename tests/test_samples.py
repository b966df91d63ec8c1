"""Real databases from other projects, with their right answers in expected.tsv."""

import csv
import os
from pathlib import Path

import pytest

from dbthroughput import open_db, run
from support.commands import assert_refused, cli, run_json
from support.databases import WRITERS, crc_of, snapshot

SAMPLES = os.environ.get("DBTHROUGHPUT_SAMPLES")
LINES = Path(SAMPLES, "expected.tsv").read_text().splitlines() if SAMPLES else []
ROWS = list(csv.DictReader(LINES, delimiter="\t"))
READABLE = [row for row in ROWS if row["type"] in WRITERS and row["outcome"] == "reads"]
REFUSED = [row for row in ROWS if row not in READABLE]

pytestmark = pytest.mark.skipif(not SAMPLES, reason="DBTHROUGHPUT_SAMPLES is not set")


@pytest.fixture(autouse=True)
def _samples_stay_untouched():
    before = snapshot(Path(SAMPLES))
    yield
    assert snapshot(Path(SAMPLES)) == before


def for_each(rows):
    return pytest.mark.parametrize("row", rows, ids=[row["path"] for row in rows])


@for_each(READABLE)
def test_one_pass_gives_the_known_answer(row, engine):
    result = run_json(Path(SAMPLES, row["path"]), "--engine", engine, "--passes", 1, "--checksum")
    assert (result["database"]["type"], result["workload"]["engine"]) == (row["type"], engine)
    assert result["summary"]["items"] == int(row["records"])
    assert result["summary"]["bytes"] == int(row["key_bytes"]) + int(row["value_bytes"])
    assert result["summary"]["crc32"] == int(row["crc32"])
    assert result["database"]["records"] in (None, int(row["records"]))


@for_each(READABLE)
def test_the_library_reads_the_same(row):
    with open_db(Path(SAMPLES, row["path"])) as database:
        assert crc_of(database.cursor()) == int(row["crc32"])


@for_each(READABLE)
@pytest.mark.parametrize("order", ["sequential", "shuffle"])
def test_parallel_readers_cover_it(row, order, engine):
    path = Path(SAMPLES, row["path"])
    total = run(path, engine=engine, order=order, threads=3, passes=1).summary
    assert total.items == int(row["records"])
    assert total.bytes == int(row["key_bytes"]) + int(row["value_bytes"])


@for_each(REFUSED)
def test_what_cannot_be_read_is_refused(row, engine):
    path = Path(SAMPLES, row["path"])
    cause = "RocksDB" if row["type"] == "rocksdb" else row["outcome"].removeprefix("refused: ")
    assert_refused(cli("run", path, "--engine", engine), 3, path, cause)
