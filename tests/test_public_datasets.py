"""Real training datasets, as their authors ship them."""

import json
import os
from pathlib import Path

import msgpack
import pytest

from dbthroughput import open_db, run
from dbthroughput.records.recognition import AnyCodec
from support.commands import assert_refused, cli
from support.databases import crc_of, snapshot

DATASETS = os.environ.get("DBTHROUGHPUT_DATASETS")
# Parts, records, bookkeeping records, bytes and CRC-32.
ANSWERS = {
    "chemreporter-shards": (4, 234, 4, 448 + 503_834, 1170039563),
    "matsciml-cdvae-shards": (4, 204, 4, 392 + 683_638, 2104563062),
    "matsciml-carolina": (1, 100, 0, 190 + 352_715, 2190727743),
}

pytestmark = pytest.mark.skipif(not DATASETS, reason="DBTHROUGHPUT_DATASETS is not set")


@pytest.fixture(autouse=True)
def _datasets_stay_untouched():
    before = snapshot(Path(DATASETS))
    yield
    assert snapshot(Path(DATASETS)) == before


@pytest.mark.parametrize("name", ANSWERS)
def test_one_pass_gives_the_known_answer(name, engine):
    parts, records, _, size, crc32 = ANSWERS[name]
    result = run(Path(DATASETS, name), engine=engine, passes=1, checksum=True)
    total = result.summary
    assert (result.database.parts, total.items, total.bytes) == (parts, records, size)
    assert total.crc32 == crc_of(open_db(Path(DATASETS, name)).cursor()) == crc32


@pytest.mark.parametrize("name", ["chemreporter-shards", "matsciml-carolina"])
def test_auto_decodes_and_batches_it(name):
    _, records, bookkeeping, *_ = ANSWERS[name]
    options = {"decode": "auto", "batch_size": 16, "order": "shuffle", "workers": 2, "passes": 1}
    assert run(Path(DATASETS, name), **options).summary.items == records - bookkeeping


def test_pickles_of_other_classes_are_refused_but_inspected():
    path = Path(DATASETS, "matsciml-cdvae-shards")
    assert_refused(cli("run", path, "--decode", "auto"), 3, "torch._utils", "--decode pickle:loads")
    fields = json.loads(cli("inspect", path, "--format", "json").stdout)["fields"]
    assert {"pymatgen.core.structure.Structure", "float"} <= {each["type"] for each in fields}


def samples_of(name):
    return [
        AnyCodec().decode(value, None).content
        for _, value in open_db(Path(DATASETS, name)).cursor()
    ]


@pytest.mark.parametrize(
    ("name", "records", "size"),
    [("tfx-taxi-gzip", 5012, 2_539_177), ("torchdata-sequence", 4, 2696)],
)
def test_tfrecords_give_the_known_answer(name, records, size, engine):
    total = run(Path(DATASETS, name), engine=engine, passes=1, checksum=True).summary
    assert (total.items, total.bytes) == (records, size + 8 * records)
    assert run(Path(DATASETS, name), decode="auto", batch_size=3, passes=1).summary.items == records


def test_examples_have_the_known_features():
    assert sum(x["trip_start_hour"].sum() for x in samples_of("tfx-taxi-gzip")) == 68_600


def test_a_webdataset_shard_has_the_known_samples():
    records = list(open_db(Path(DATASETS, "webdataset-sample")).cursor())
    assert (len(records), records[0][0]) == (90, b"10")
    assert sum(len(msgpack.unpackb(value)[".png"]) for _, value in records) == 24_163
    samples = samples_of("webdataset-sample")
    assert sum(each["cls"] for each in samples) == 392
    assert {each["png"].shape[:2] for each in samples} == {(28, 28)}


def test_a_parquet_file_with_no_binary_column_reads():
    assert run(Path(DATASETS, "croissant-lerobot"), passes=1).summary.items == 10


def test_sparks_output_has_the_known_rows():
    rows = samples_of("spark-split")
    assert (len(rows), sum(row["num"] for row in rows)) == (2000, 1_999_000)
    assert {tuple(row) for row in rows} == {("num", "cat", "catnum")}


@pytest.mark.parametrize(
    ("name", "format"),
    [("delta-simple", "Delta Lake"), ("delta-partitioned", "Delta Lake"), ("zarr-v3-zstd", "Zarr")],
)
def test_what_we_cannot_read_exactly_is_refused_by_name(name, format):
    assert_refused(cli("run", Path(DATASETS, name)), 3, format)
