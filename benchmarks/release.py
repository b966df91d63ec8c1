"""This checkout against the last release. Each is installed in an environment of its own."""

import shutil
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from itertools import product, starmap
from pathlib import Path

from harness import (
    BACKENDS,
    HERE,
    RATIO_TITLES,
    SHAPES,
    WORK,
    Shape,
    compare,
    database,
    on_one_cpu,
    output_of,
    print_table,
)

RELEASE = "6d992de"
PAIRS, STARTS = 11, 61


def release() -> None:
    shutil.rmtree(WORK / "new", ignore_errors=True)
    programs = [_installed("new", "HEAD"), _installed("old", RELEASE)]

    def starting(backend: str) -> list[object]:
        path = database(backend, Shape(100, 100))
        sides = [partial(_milliseconds, each, "run", path, "--passes", 1) for each in programs]
        return [backend, *compare(*sides, pairs=STARTS).cells(".0f")]

    def reading(engine: str, backend: str, shape: Shape) -> list[object]:
        words = ["run", database(backend, shape), "--engine", engine, "--cache", "warm"]
        # Neither side is always the first to start.
        ratios = [_ratio(programs[::step], words) ** step for step in ([1, -1] * PAIRS)[:PAIRS]]
        figures = [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f} to {max(ratios):.2f}"]
        return [engine, backend, shape, *figures]

    print_table(["type", "this, ms", "release, ms", *RATIO_TITLES], map(starting, BACKENDS))
    cases = product(["native", "python"], BACKENDS, SHAPES)
    print_table(["engine", "type", "records", *RATIO_TITLES], starmap(reading, cases))


def _installed(name: str, commit: str) -> Path:
    if not (WORK / name).exists():
        output_of(sys.executable, "-m", "venv", WORK / name)
        commit = output_of("git", "-C", HERE, "rev-parse", commit).strip()
        output_of(WORK / name / "bin/pip", "install", f"git+file://{HERE.parent}@{commit}")
    return WORK / name / "bin/dbthroughput"


def _milliseconds(*command: object) -> float:
    start = time.perf_counter()
    output_of(*command)
    return (time.perf_counter() - start) * 1e3


@on_one_cpu()
def _ratio(programs: list[Path], words: list[object]) -> float:
    """Both read at once on one CPU, so that its drift hits them alike. Rates are by CPU time."""
    flags = ["--warmup", "300ms", "--duration", "1s", "--template", "{items} {cpu_seconds}"]
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with ExitStack() as stack:
        runs = [
            stack.enter_context(subprocess.Popen([x, *words, *flags], **settings)) for x in programs
        ]
        first, second = (list(map(float, run.communicate()[0].split())) for run in runs)
    return (first[0] / first[1]) / (second[0] / second[1])
