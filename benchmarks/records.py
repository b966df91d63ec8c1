"""Decoding, converting, and the RocksDB scan, each against the loop that one would write."""

import shutil
import sys
from functools import partial
from itertools import starmap
from pathlib import Path

from harness import (
    HERE,
    MANY,
    RATIO_TITLES,
    SHAPES,
    SMALL,
    TIMED_SECONDS,
    WARMUP_SECONDS,
    WORK,
    Shape,
    bare_rate,
    compare,
    database,
    generated,
    on_one_cpu,
    our_rate,
    output_of,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput
from dbthroughput.backends.registry import lookup
from dbthroughput.datasets import convert as converting
from dbthroughput.datasets.copy_plan import Choices
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import find_dataset

COPY = WORK / "copy"
DIRECTIONS = [("lmdb", "leveldb"), ("leveldb", "lmdb"), ("lmdb", "rocksdb")]
COPIED_SHAPES = [Shape(500_000, 100), Shape(50_000, 3_082)]
UNSORTED = COPIED_SHAPES[0]


@on_one_cpu()
def decode() -> None:
    path = generated("datums.lmdb", "--records 50k --tensor u8:chw:3x32x32 --encoding datum")

    def ours() -> float:
        timing = {"warmup": WARMUP_SECONDS, "duration": TIMED_SECONDS, "cache": "warm"}
        result = dbthroughput.run(path, decode="datum", to="f32:nchw", scale="1/255", **timing)
        return result.summary.items_per_second

    def usual() -> float:
        arguments = [path, WARMUP_SECONDS, TIMED_SECONDS]
        return float(output_of(sys.executable, HERE / "usual_decoding.py", *arguments))

    titles = ["ours, items/s", "usual loop, items/s", *RATIO_TITLES]
    print_table(titles, [compare(ours, usual).cells(",.0f")])


def convert() -> None:
    def ours(source: Path, to_type: str) -> float:
        shutil.rmtree(COPY, ignore_errors=True)
        found = find_dataset(make_workload(source, {}), verifying=True)
        done, _ = converting.convert(found, COPY, lookup(to_type), Choices())
        return done.records / done.seconds_copying

    def bare(source: Path, to_type: str) -> float:
        shutil.rmtree(COPY, ignore_errors=True)
        arguments = [source.suffix[1:], source, to_type, COPY]
        return float(output_of(sys.executable, HERE / "bare_copy.py", *arguments))

    def row(source: Path, to_type: str, records: object) -> list[object]:
        result = compare(partial(ours, source, to_type), partial(bare, source, to_type), pairs=7)
        return [f"{source.suffix[1:]} to {to_type}", records, *result.cells(",.0f")]

    cases: list[tuple[Path, str, object]] = [
        (database(from_type, shape), to_type, shape)
        for from_type, to_type in DIRECTIONS
        for shape in COPIED_SHAPES
    ]
    flags = f"--records {UNSORTED.records} --value-size {UNSORTED.value_size} --key-order random"
    unsorted = generated("unsorted.minidb", flags)
    cases += [(unsorted, to_type, f"{UNSORTED}, unsorted") for _, to_type in DIRECTIONS]
    print_table(
        ["copy", "records", "ours, items/s", "bare loop, items/s", *RATIO_TITLES],
        starmap(row, cases),
    )


def convert_memory() -> None:
    def peak(from_type: str, to_type: str, shape: Shape) -> float:
        shutil.rmtree(COPY, ignore_errors=True)
        return peak_mb("convert", database(from_type, shape), COPY, "--to-type", to_type)

    def row(*direction: str) -> list[object]:
        large, small = (peak(*direction, shape) for shape in (MANY, SMALL))
        return [" to ".join(direction), f"{large:.1f}", f"{small:.1f}", f"{large / small:.2f}"]

    print_table(
        ["copy", "10M records, MB", "1M records, MB", "ratio"],
        (row(*direction) for direction in [("minidb", "lmdb"), *DIRECTIONS]),
    )
    shutil.rmtree(COPY)


@on_one_cpu()
def rocksdb() -> None:
    def row(shape: Shape) -> list[object]:
        sides = partial(our_rate, "rocksdb", shape, "python"), partial(bare_rate, "rocksdb", shape)
        return [shape, *compare(*sides).cells(",.0f")]

    print_table(["records", "ours, items/s", "bare loop, items/s", *RATIO_TITLES], map(row, SHAPES))
