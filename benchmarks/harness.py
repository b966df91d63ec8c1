"""What the benchmarks share: generated databases, alternating pairs and tables."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import dbthroughput

HERE = Path(__file__).resolve().parent
WORK = HERE / "work"
DBTHROUGHPUT = Path(sys.executable).with_name("dbthroughput")

BACKENDS = ["lmdb", "leveldb", "minidb"]
KEY_SIZE = 16
PAIRS = 15
RATIO_TITLES = ["ratio", "range of pairs"]  # the last two of Comparison.cells
WARMUP_SECONDS = 0.3
TIMED_SECONDS = 0.5
AT_ONCE_FLAGS = ["--cache", "warm", "--warmup", "300ms", "--duration", "1s"]
AT_ONCE_FLAGS += ["--template", "{items} {cpu_seconds}"]


@dataclass(frozen=True)
class Shape:
    records: int
    value_size: int

    def __str__(self) -> str:
        return f"{self.records:,} x {self.value_size:,} B"


SMALL = Shape(1_000_000, 100)
MANY = Shape(10_000_000, 100)
SHAPES = [SMALL, Shape(100_000, 3_082), Shape(3_000, 110_000)]


def database(backend: str, shape: Shape) -> Path:
    flags = f"--records {shape.records} --value-size {shape.value_size}"
    return generated(f"{shape.records}x{shape.value_size}.{backend}", flags)


def generated(name: str, flags: str) -> Path:
    """On first use. The name ends in the backend."""
    path = WORK / name
    if not path.exists():
        output_of(DBTHROUGHPUT, "generate", path, "--type", path.suffix[1:], *flags.split())
    return path


def output_of(*command: object) -> str:
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True
    ).stdout


def checked_rate(shape: Shape, items: float, size: float, seconds: float) -> float:
    if size != items * (KEY_SIZE + shape.value_size):
        raise SystemExit(f"{items} items of {shape} cannot make {size} bytes")
    return items / seconds


def our_rate(backend: str, shape: Shape, engine: str, **options: Any) -> float:
    timing = {"cache": "warm", "warmup": WARMUP_SECONDS, "duration": TIMED_SECONDS}
    total = dbthroughput.run(database(backend, shape), engine=engine, **timing, **options).summary
    return checked_rate(shape, total.items, total.bytes, total.seconds)


@cache
def baseline_program() -> Path:
    program = WORK / "baseline"
    output_of(
        "g++", "-O2", "-std=c++17", HERE / "baseline.cc", "-o", program, "-llmdb", "-lleveldb"
    )
    return program


def _peer_arguments(mode: str, shape: Shape) -> list[object]:
    """`mode` is a backend, or lmdb-get."""
    return [mode, database(mode.removesuffix("-get"), shape), WARMUP_SECONDS, TIMED_SECONDS]


def baseline_rate(mode: str, shape: Shape) -> float:
    totals = output_of(baseline_program(), *_peer_arguments(mode, shape))
    return checked_rate(shape, *map(float, totals.split()))


def bare_rate(mode: str, shape: Shape) -> float:
    passes = output_of(sys.executable, HERE / "bare_loop.py", *_peer_arguments(mode, shape))
    return shape.records * float(passes)


@dataclass(frozen=True)
class Comparison:
    ours: float
    theirs: float
    ratio: float
    lowest: float
    highest: float

    def cells(self, number_format: str) -> list[str]:
        """Ours, theirs, the ratio, and its range over the pairs."""
        ratio = ".2f" if self.ratio > 0.1 else ".3f"
        figures = [format(figure, number_format) for figure in (self.ours, self.theirs)]
        return [
            *figures,
            f"{self.ratio:{ratio}}",
            f"{self.lowest:{ratio}} to {self.highest:{ratio}}",
        ]


def compare(
    ours: Callable[[], float], theirs: Callable[[], float], pairs: int = PAIRS
) -> Comparison:
    """Medians over pairs whose order alternates, so that drift hits both sides alike."""
    ours(), theirs()  # fills the page cache
    samples = []
    for index in range(pairs):
        order = [ours, theirs] if index % 2 else [theirs, ours]
        figures = {side: side() for side in order}
        samples.append((figures[ours], figures[theirs]))
    return _summary(samples)


def _summary(samples: Sequence[Sequence[float]]) -> Comparison:
    ratios = [our / their for our, their in samples]
    medians = map(statistics.median, (*zip(*samples, strict=True), ratios))
    return Comparison(*medians, min(ratios), max(ratios))


@contextmanager
def on_one_cpu() -> Iterator[None]:
    """For single readers: the CPUs of a virtual machine can differ in speed for seconds on end."""
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cpus)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)


@on_one_cpu()
def compare_at_once(ours: Sequence[object], theirs: Sequence[object], pairs: int) -> Comparison:
    """Both commands run at once on one CPU, so that its drift hits them alike.

    Each prints its items and its CPU seconds.
    """

    def rates(*commands: Sequence[object]) -> list[float]:
        settings = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with ExitStack() as stack:
            runs = [
                stack.enter_context(subprocess.Popen(list(map(str, command)), **settings))
                for command in commands
            ]
            outputs = [run.communicate()[0].split() for run in runs]
        return [float(items) / float(seconds) for items, seconds in outputs]

    # Neither side is always the first to start.
    return _summary([rates(*[ours, theirs][::step])[::step] for step in ([1, -1] * pairs)[:pairs]])


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row at a time."""
    print_row(titles)
    print_row(["---"] * len(titles))
    for row in rows:
        print_row(row)
    print()


def print_row(cells: Sequence[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
