"""TFRecord, tar and Parquet against minidb and their usual libraries, and their memory."""

import sys
from itertools import product, starmap
from pathlib import Path

from harness import (
    AT_ONCE_FLAGS,
    DBTHROUGHPUT,
    HERE,
    RATIO_TITLES,
    SHAPES,
    WORK,
    Shape,
    compare_at_once,
    database,
    output_of,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput
from dbthroughput.system import page_cache

PAIRS = 7
LIBRARIES = {"tfrecord": "`tfrecord`", "tar": "`webdataset`", "parquet": "pyarrow"}
THEIR_TAR = "tar by `webdataset`"


def _file(kind: str, shape: Shape) -> Path:
    """How a file came into the cache changes its rate, so each is loaded afresh."""
    path = _their_tar(shape) if kind == THEIR_TAR else database(kind, shape)
    page_cache.evict([path])
    page_cache.load([path])
    return path


def _their_tar(shape: Shape) -> Path:
    """Each sample has a label too, and each member a pax header."""
    from webdataset import TarWriter

    if not (path := WORK / f"{shape.records}x{shape.value_size}-labelled.tar").exists():
        with path.open("wb") as file, TarWriter(file) as writer:
            for key, value in dbthroughput.open_db(database("minidb", shape)).cursor():
                writer.write({"__key__": key.decode(), "jpg": value, "cls": 7})
    return path


def formats() -> None:
    def scan(path: Path, counted: str) -> list[object]:
        return [DBTHROUGHPUT, "run", path, *AT_ONCE_FLAGS[:-1], f"{{{counted}}} {{cpu_seconds}}"]

    def against_minidb(kind: str, shape: Shape) -> list[object]:
        sides = (scan(_file(each, shape), "bytes") for each in (kind, "minidb"))
        return [kind, shape, *compare_at_once(*sides, PAIRS).cells(",.0f")[2:]]

    def against_library(kind: str, shape: Shape) -> list[object]:
        path = _file(kind, shape)
        bare = [sys.executable, HERE / "bare_formats.py", kind, path, shape.value_size]
        found = compare_at_once(scan(path, "items"), bare, PAIRS)
        return [kind, LIBRARIES[kind], shape, *found.cells(",.0f")]

    cases = product(["tfrecord", "tar", THEIR_TAR], SHAPES[1:])
    print_table(["type", "records", *RATIO_TITLES], starmap(against_minidb, cases))
    titles = ["type", "library", "records", "ours, items/s", "library, items/s", *RATIO_TITLES]
    print_table(titles, starmap(against_library, product(LIBRARIES, SHAPES[1:])))


def memory() -> None:
    def peak(ending: str, records: int) -> float:
        path = WORK / f"growing.{ending}"
        flags = ["--type", ending.removesuffix(".gz"), "--records", records, "--value-size", 3082]
        output_of(DBTHROUGHPUT, "generate", path, *flags, "--compressibility", "90%")
        try:
            return peak_mb("run", path, "--passes", 3)
        finally:
            path.unlink()

    def row(ending: str) -> list[object]:
        large, small = peak(ending, 300_000), peak(ending, 30_000)
        return [ending, f"{large:.1f}", f"{small:.1f}", f"{large / small:.2f}"]

    endings = ["tfrecord", "tfrecord.gz", "tar", "tar.gz", "parquet"]
    print_table(["file", "300,000 records, MB", "30,000 records, MB", "ratio"], map(row, endings))
