import pytest

from dbthroughput import run
from support.commands import PROJECT
from support.databases import ALL_WRITERS, some_records, write_parts


@pytest.mark.parametrize(
    ("kind", "library"), [("tfrecord", "tfrecord"), ("tar", "webdataset"), ("parquet", "pyarrow")]
)
def test_each_example_reads_every_record_in_each_pass(kind, library, tmp_path):
    folder = write_parts(tmp_path / "parts", ALL_WRITERS[kind], [some_records(70)] * 2)
    loader = f"{PROJECT}/examples/usual_loaders.py:with_{library}"
    assert run(folder, loader=loader, passes=2).summary.items == 280
