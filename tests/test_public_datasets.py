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
from support.rows import needs_zarr_3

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


def test_delta_tables_have_the_known_rows():
    assert sorted(row["id"] for row in samples_of("delta-simple")) == [5, 7, 9]
    rows = samples_of("delta-partitioned")
    assert (len(rows), {tuple(row) for row in rows}) == (7, {("value", "year", "month", "day")})


@pytest.mark.parametrize(
    ("name", "rows", "total"),
    [
        ("tfio-hdf5-gzip", 10, 2800),
        ("megatron-ag-news", 100, 165_370_737),
        pytest.param("zarr-v3-zstd", 10, 4950, marks=needs_zarr_3),
    ],
)
def test_arrays_have_the_known_sum(name, rows, total):
    cells = [cell for row in samples_of(name) for cell in row.values()]
    assert (len(cells), sum(int(cell.sum()) for cell in cells)) == (rows, total)


def test_hdf5_has_the_known_samples_and_text():
    shapes = [{name: x.shape for name, x in row.items()} for row in samples_of("nyu-hdf5")]
    assert shapes == [{"depth": (6, 4), "rgb": (3, 6, 4)}, {"depth": (4, 3), "rgb": (3, 4, 3)}]
    total = run(Path(DATASETS, "proteins-hdf5"), passes=1).summary
    assert (total.items, total.bytes) == (123, 123 * 8 + 27_394)


def test_npy_files_are_samples_or_rows_as_told():
    path = Path(DATASETS, "lhotse-npy")
    assert_refused(cli("run", path), 3, "--type files", "--type numpy")
    assert [run(path, type=x, passes=1).summary.items for x in ("files", "numpy")] == [4, 300]
