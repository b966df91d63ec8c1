"""How often `compare`, with its defaults, reaches each verdict when the truth is known."""

import shutil
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import starmap

from harness import HERE, SMALL, WORK, Shape, database, output_of, print_table

import dbthroughput

TRIALS = 20
LARGE = Shape(3_000, 100_000)
HISTORY_SHAPE, HISTORY_TRIALS = Shape(100_000, 3_082), 7
VERDICTS = ["pass", "inconclusive", "regression"]
TITLES = ["case", *VERDICTS, "median ratio", "seconds: median, most"]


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


def fine() -> None:
    path, decoders = database("lmdb", Shape(100_000, 100)), HERE / "decoders.py"

    def row(name: str) -> list[object]:
        sides = {
            "decode": f"{decoders}:usual",
            "candidate_options": {"decode": f"{decoders}:{name}"},
        }
        case = "a decoder that is 3% slower" if name == "slower" else "the same decoder"
        return _tally(case, partial(dbthroughput.compare, path, path, tolerance="1%", **sides))

    print_table(TITLES, map(row, ["slower", "usual"]))


def history() -> None:
    """Identical copies, of which the candidate came into the cache in another way."""
    original, copy = database("lmdb", HISTORY_SHAPE), WORK / "copy"

    def fresh_from_cp() -> None:
        shutil.rmtree(copy, ignore_errors=True)
        output_of("cp", "-r", original, copy)

    def read_at_random() -> None:
        dbthroughput.run(copy, cache="cold", order="shuffle", readahead="off", passes=1)

    def row(case: str, prepare: Callable[[], None]) -> list[object]:
        def trial(cache: str) -> dbthroughput.Comparison:
            dbthroughput.run(original, cache="cold", passes=1)
            prepare()
            return dbthroughput.compare(original, copy, cache=cache)

        as_is, warm = trial("as-is"), [trial("warm") for _ in range(HISTORY_TRIALS)]
        ratios = [each.ratio for each in warm]
        passes = f"{sum(each.verdict == 'pass' for each in warm)} of {len(warm)}"
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        return [case, f"{as_is.ratio:.3f}", f"{statistics.median(ratios):.3f}", spread, passes]

    cases = {"fresh from `cp`": fresh_from_cp, "read at random, no readahead": read_at_random}
    titles = ["the candidate was", "as-is", "warm, median", "range", "passes"]
    print_table(titles, starmap(row, cases.items()))
    shutil.rmtree(copy)


def _trials(case: str, *shapes: Shape) -> list[object]:
    paths = [database("lmdb", shape) for shape in shapes]
    return _tally(case, partial(dbthroughput.compare, *paths))


def _tally(case: str, compare: Callable[[], dbthroughput.Comparison]) -> list[object]:
    comparisons, seconds = [], []
    for _ in range(TRIALS):
        start = time.perf_counter()
        comparisons.append(found := compare())
        seconds.append(time.perf_counter() - start)
        figures = found.verdict, found.low, found.high, len(found.samples), seconds[-1]
        print(case, *figures, file=sys.stderr)
    verdicts = Counter(each.verdict for each in comparisons)
    return [
        case,
        *(verdicts[verdict] for verdict in VERDICTS),
        f"{statistics.median(each.ratio for each in comparisons):.3f}",
        f"{statistics.median(seconds):.1f}, {max(seconds):.1f}",
    ]


@contextmanager
def _cpu_hog() -> Iterator[None]:
    with subprocess.Popen([sys.executable, HERE / "cpu_hog.py"]) as hog:
        try:
            yield
        finally:
            hog.kill()
