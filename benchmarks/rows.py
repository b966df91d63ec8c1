"""Whole rows of Parquet against pyarrow's `iter_batches`, and the memory that they take."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as arrow
from harness import RATIO_TITLES, WORK, compare, on_one_cpu, output_of, print_table
from memory_probe import peak_mb
from pyarrow import parquet

import dbthroughput

PAIRS = 7
BARE_LOOP = """
import sys, time
from pyarrow.parquet import ParquetFile
def one_pass():
    return sum(map(len, ParquetFile(sys.argv[1]).iter_batches(use_threads=False)))
one_pass()
start = time.perf_counter()
print(sum(one_pass() for _ in range(3)) / (time.perf_counter() - start))
"""


def _file(name: str) -> Path:
    """Each has three row groups of about 80 MB."""
    if not (path := WORK / f"{name}.parquet").exists():
        noise, rows = np.random.default_rng(0), 5_000_000
        if name == "narrow":
            columns = {"id": np.arange(rows), "x": noise.random(rows)}
        elif name == "wide":
            columns = {f"f{number}": noise.random(100_000) for number in range(100)}
        elif name == "images":
            columns = {"image": [noise.bytes(3000) for _ in range(27_000)], "label": range(27_000)}
        else:
            columns = {"cell": [noise.bytes(8_000_000)] * 10}
        table = arrow.table(columns)
        parquet.write_table(arrow.concat_tables([table] * 3), path, row_group_size=len(table))
    return path


@on_one_cpu()
def rows() -> None:
    def ours(path: Path) -> float:
        options = {"cache": "warm", "warmup": 0.3, "passes": 3}
        return dbthroughput.run(path, **options).summary.items_per_second

    def bare(path: Path) -> float:
        return float(output_of(sys.executable, "-c", BARE_LOOP, path))

    def row(name: str) -> list[object]:
        path, file = _file(name), parquet.ParquetFile(_file(name))
        group = file.read_row_group(0).nbytes / 1e6
        memory = peak_mb("run", path, "--passes", 1) - peak_mb("run", tiny, "--passes", 1)
        rates = compare(partial(ours, path), partial(bare, path), PAIRS)
        return [name, *rates.cells(",.0f"), f"{memory / group:.2f}"]

    parquet.write_table(arrow.table({"id": [1]}), tiny := WORK / "tiny.parquet")
    titles = ["file", "ours, rows/s", "pyarrow, rows/s", *RATIO_TITLES, "memory over a row group"]
    print_table(titles, map(row, ["narrow", "wide", "images", "repeated 8 MB cells"]))
