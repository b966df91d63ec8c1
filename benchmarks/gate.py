"""How often `compare`, with its defaults, reaches each verdict when the truth is known."""

import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from harness import HERE, SMALL, Shape, database, print_table

import dbthroughput

TRIALS = 40
LARGE = Shape(3_000, 100_000)
VERDICTS = ["pass", "inconclusive", "regression"]
TITLES = ["case", *VERDICTS, "median ratio", "by totals", "seconds: median, most"]


def same() -> None:
    print_table(TITLES, [_trials("the same database", SMALL, SMALL)])


def noisy() -> None:
    with _cpu_hog():
        print_table(TITLES, [_trials("the same, beside a CPU hog", SMALL, SMALL)])


def slower() -> None:
    def row(percent: int) -> list[object]:
        larger = Shape(LARGE.records, round(LARGE.value_size / (1 - percent / 100)))
        return _trials(f"{percent}% slower", LARGE, larger)

    print_table(TITLES, map(row, [15, 10]))


def _trials(case: str, *shapes: Shape) -> list[object]:
    paths = [database("lmdb", shape) for shape in shapes]
    comparisons, seconds = [], []
    for _ in range(TRIALS):
        for path in paths:
            dbthroughput.run(path, cache="warm", duration="1ms")
        start = time.perf_counter()
        comparisons.append(dbthroughput.compare(*paths))
        seconds.append(time.perf_counter() - start)
    verdicts = Counter(each.verdict for each in comparisons)
    return [
        case,
        *(verdicts[verdict] for verdict in VERDICTS),
        f"{statistics.median(each.ratio for each in comparisons):.3f}",
        f"{statistics.median(each.total_ratio for each in comparisons):.3f}",
        f"{statistics.median(seconds):.1f}, {max(seconds):.1f}",
    ]


@contextmanager
def _cpu_hog() -> Iterator[None]:
    with subprocess.Popen([sys.executable, HERE / "cpu_hog.py"]) as hog:
        try:
            yield
        finally:
            hog.kill()
