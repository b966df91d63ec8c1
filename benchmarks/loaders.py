"""A user's loader: our rate of it, its diagnosis, the accelerator's busy share, and the gate."""

import json
import os
import statistics
import sys
import time
from collections import Counter
from itertools import product, starmap
from pathlib import Path

from harness import (
    DBTHROUGHPUT,
    HERE,
    RATIO_TITLES,
    Shape,
    compare,
    database,
    generated,
    output_of,
    print_table,
)
from serialisations import graph, written

import dbthroughput

LOADERS = HERE / "torch_loaders.py"
SECONDS, PAIRS = 2, 25
TRIES, BUDGET_SECONDS = 5, 20
GATE_TRIES = int(os.environ.get("GATE_TRIES", 20))
SLOWER_BY = 0.15


def _jpegs() -> Path:
    return generated("jpegs.lmdb", "--records 2k --tensor u8:hwc:224x224x3 --encoding jpeg")


def _graphs() -> Path:
    return written("pickle", graph, 50_000)


def rate() -> None:
    def row(name: str, num_workers: int) -> list[object]:
        path = _jpegs() if name == "jpegs" else _graphs()

        def ours() -> float:
            options = {"loader": f"{LOADERS}:{name}", "loader_arg": {"num_workers": num_workers}}
            result = dbthroughput.run(path, duration=SECONDS, cache="warm", **options)
            return result.summary.items_per_second

        def bare() -> float:
            return float(output_of(sys.executable, LOADERS, name, path, num_workers, SECONDS))

        return [name, num_workers, *compare(ours, bare, PAIRS).cells(",.0f")]

    titles = ["samples", "`num_workers`", "ours, items/s", "bare loop, items/s", *RATIO_TITLES]
    print_table(titles, starmap(row, product(["jpegs", "graphs"], [0, 2])))


def explain() -> None:
    def row(cause: str) -> list[object]:
        is_cold = cause == "storage"
        path = database("lmdb", Shape(3_000, 110_000)) if is_cold else _graphs()
        flags = ["--loader", f"{LOADERS}:planted", "--loader-arg", f"cause={cause}"]
        flags += ["--cache", "cold" if is_cold else "warm", "--budget", BUDGET_SECONDS]
        named, shares, seconds = 0, [], []
        for _ in range(TRIES):
            start = time.perf_counter()
            found = json.loads(output_of(DBTHROUGHPUT, "explain", path, *flags, "--format", "json"))
            seconds.append(time.perf_counter() - start)
            named += found["bottleneck"] == cause
            shares.append(found["stages"][cause] / found["seconds_per_item"])
        longest = f"{max(seconds) / BUDGET_SECONDS:.0%}"
        return [cause, f"{named} of {TRIES}", f"{min(shares):.0%}", longest]

    titles = ["planted", "named", "its least share", "longest, share of budget"]
    print_table(titles, map(row, ["storage", "dataset", "collate", "handoff"]))


def gate() -> None:
    def row(case: str, extra: float) -> list[object]:
        comparisons, seconds, path = [], [], _jpegs()
        options = {
            "loader": f"{LOADERS}:slowed",
            "candidate_options": {"loader_arg": {"extra": extra}},
        }
        for _ in range(GATE_TRIES):
            start = time.perf_counter()
            comparisons.append(found := dbthroughput.compare(path, path, cache="warm", **options))
            seconds.append(time.perf_counter() - start)
            print(
                case,
                found.verdict,
                found.ratio,
                found.low,
                found.high,
                seconds[-1],
                file=sys.stderr,
            )
        verdicts = Counter(each.verdict for each in comparisons)
        return [
            case,
            *(verdicts[verdict] for verdict in ("pass", "inconclusive", "regression")),
            f"{statistics.median(each.ratio for each in comparisons):.3f}",
            f"{statistics.median(seconds):.0f}, {max(seconds):.0f}",
        ]

    cases = {"the same code": 0, "15% slower": 1 / (1 - SLOWER_BY) - 1}
    titles = ["case", "pass", "inconclusive", "regression", "median ratio", "seconds: median, most"]
    print_table(titles, starmap(row, cases.items()))
