"""What the tool itself costs: its loop, its start-up and its memory."""

import compileall
import sys
import time
from functools import partial
from pathlib import Path

from harness import (
    BACKENDS,
    DBTHROUGHPUT,
    MANY,
    RATIO_TITLES,
    SMALL,
    TIMED_SECONDS,
    WORK,
    Shape,
    compare,
    database,
    on_one_cpu,
    our_rate,
    output_of,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput
from dbthroughput.backends.leveldb.binding import plyvel
from dbthroughput.measure.compiled.loop import UNLIMITED, Loop
from dbthroughput.measure.drivers.records import RecordDriver, Wraparound
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.worker.shares import Selection

PACKAGE = Path(dbthroughput.__file__).parent


@on_one_cpu()
def loop() -> None:
    import pyximport

    sys.path.append(str(PACKAGE.parent))
    headers = {"include_dirs": [str(PACKAGE / "backends")]}
    pyximport.install(build_dir=str(WORK / "pyx"), setup_args=headers, language_level=3)
    from idle_cursor import IdleCursor

    def idle_nanoseconds() -> float:
        _, wall, _, items, _ = Loop(
            RecordDriver(Wraparound(Selection(make_workload("idle", {})).scan([IdleCursor()])))
        ).read(UNLIMITED, int(TIMED_SECONDS * 1e9), 1)
        return wall / items

    result = compare(idle_nanoseconds, lambda: 1e9 / our_rate("lmdb", SMALL, "native"))
    print_table(
        ["idle loop, ns", "100 B LMDB record, ns", *RATIO_TITLES],
        [result.cells(".2f")],
    )


def startup() -> None:
    compileall.compile_dir(PACKAGE, quiet=1)  # as pip does on install

    def milliseconds(*command: object) -> float:
        start = time.perf_counter()
        output_of(*command)
        return (time.perf_counter() - start) * 1e3

    def row(backend: str) -> list[object]:
        path = database(backend, Shape(100, 100))
        result = compare(
            partial(milliseconds, DBTHROUGHPUT, "run", path, "--passes", 1),
            partial(milliseconds, sys.executable, "-c", f"import click, lmdb, {plyvel.__name__}"),
            pairs=21,
        )
        return [backend, *result.cells(".0f")]

    titles = ["type", "one-pass run, ms", "imports alone, ms", *RATIO_TITLES]
    print_table(titles, map(row, BACKENDS))


def memory() -> None:
    def row(backend: str, engine: str) -> list[object]:
        flags = ["--engine", engine, "--passes", 3]
        large, small = (database(backend, shape) for shape in (MANY, SMALL))
        result = compare(
            partial(peak_mb, "run", large, *flags), partial(peak_mb, "run", small, *flags), pairs=3
        )
        return [backend, engine, *result.cells(".1f")]

    print_table(
        ["type", "engine", "10M records, MB", "1M records, MB", *RATIO_TITLES],
        (row(backend, engine) for backend in BACKENDS for engine in ("native", "python")),
    )
