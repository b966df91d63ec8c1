"""What the tool itself costs: its loop, its start-up and its memory."""

import compileall
import re
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness import (
    BACKENDS,
    DBTHROUGHPUT,
    SMALL,
    TIMED_SECONDS,
    WORK,
    Shape,
    compare,
    database,
    our_rate,
    output_of,
    print_table,
)

import dbthroughput
from dbthroughput.backends.leveldb.binding import plyvel
from dbthroughput.measure.loop import UNLIMITED, Loop

PACKAGE = Path(dbthroughput.__file__).parent


def loop() -> None:
    import pyximport

    sys.path.append(str(PACKAGE.parent))
    headers = {"include_dirs": [str(PACKAGE / "backends")]}
    pyximport.install(build_dir=str(WORK / "pyx"), setup_args=headers, language_level=3)
    from idle_cursor import IdleCursor

    def idle_nanoseconds() -> float:
        _, wall, _, items, _ = Loop([IdleCursor()]).read(UNLIMITED, int(TIMED_SECONDS * 1e9), 1)
        return wall / items

    result = compare(idle_nanoseconds, lambda: 1e9 / our_rate("lmdb", SMALL, "native"))
    print_table(
        ["idle loop, ns", "100 B LMDB record, ns", "ratio", "range of pairs"],
        [[f"{result.ours:.2f}", f"{result.theirs:.1f}", *result.ratio_cells()]],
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
        return [backend, f"{result.ours:.0f}", f"{result.theirs:.0f}", *result.ratio_cells()]

    titles = ["type", "one-pass run, ms", "imports alone, ms", "ratio", "range of pairs"]
    print_table(titles, map(row, BACKENDS))


def memory() -> None:
    def row(backend: str, engine: str) -> list[object]:
        large, small = (database(backend, shape) for shape in (Shape(10_000_000, 100), SMALL))
        result = compare(
            partial(_peak_mb, large, engine), partial(_peak_mb, small, engine), pairs=3
        )
        return [
            backend,
            engine,
            f"{result.ours:.1f}",
            f"{result.theirs:.1f}",
            *result.ratio_cells(),
        ]

    print_table(
        ["type", "engine", "10M records, MB", "1M records, MB", "ratio", "range of pairs"],
        (row(backend, engine) for backend in BACKENDS for engine in ("native", "python")),
    )


def _peak_mb(path: Path, engine: str) -> float:
    """The largest sum of the command's and its worker's anonymous memory."""
    command = [DBTHROUGHPUT, "run", path, "--engine", engine, "--passes", "3"]
    peak_kib = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):  # a process may just have ended
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                pids = [process.pid, *children.split()]
                status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in pids)
                peak_kib = max(peak_kib, sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status))))
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"the run on {path} failed")
    return peak_kib * 1024 / 1e6
