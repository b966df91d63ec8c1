"""Each engine against its peer: native against C++, python against a bare loop."""

import statistics
import sys
from collections.abc import Callable
from functools import partial

from harness import (
    BACKENDS,
    HERE,
    SHAPES,
    TIMED_SECONDS,
    WARMUP_SECONDS,
    WORK,
    Shape,
    checked_rate,
    compare,
    database,
    our_rate,
    output_of,
    print_table,
)


def native() -> None:
    WORK.mkdir(exist_ok=True)
    program = WORK / "baseline"
    output_of(
        "g++", "-O2", "-std=c++17", HERE / "baseline.cc", "-o", program, "-llmdb", "-lleveldb"
    )

    def baseline_rate(backend: str, shape: Shape) -> float:
        totals = output_of(
            program, backend, database(backend, shape), WARMUP_SECONDS, TIMED_SECONDS
        )
        return checked_rate(shape, *map(float, totals.split()))

    _against("native", "C++ baseline", baseline_rate)


def python() -> None:
    def bare_rate(backend: str, shape: Shape) -> float:
        path = database(backend, shape)
        timing = output_of(
            sys.executable, HERE / "bare_loop.py", backend, path, WARMUP_SECONDS, TIMED_SECONDS
        )
        return shape.records * float(timing)

    _against("python", "bare loop", bare_rate)


def _against(engine: str, peer: str, peer_rate: Callable[[str, Shape], float]) -> None:
    ratios = []

    def row(backend: str, shape: Shape) -> list[object]:
        result = compare(
            partial(our_rate, backend, shape, engine), partial(peer_rate, backend, shape)
        )
        ratios.append(result.ratio)
        return [
            backend,
            shape,
            f"{result.ours:,.0f}",
            f"{result.theirs:,.0f}",
            *result.ratio_cells(),
        ]

    print_table(
        ["type", "records", f"{engine}, items/s", f"{peer}, items/s", "ratio", "range of pairs"],
        (row(backend, shape) for backend in BACKENDS for shape in SHAPES),
    )
    print(f"worst {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}\n")
