"""Each engine against its peer: native against C++, python against a bare loop."""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import product, starmap

from harness import (
    AT_ONCE_FLAGS,
    BACKENDS,
    DBTHROUGHPUT,
    PAIRS,
    RATIO_TITLES,
    SHAPES,
    Shape,
    bare_rate,
    baseline_rate,
    compare,
    compare_at_once,
    database,
    on_one_cpu,
    our_rate,
    print_table,
)

# Some ratios are near 1, while a virtual CPU can change its speed by half between two runs.
NATIVE_PAIRS = 41


def native() -> None:
    _against("native", "C++ baseline", baseline_rate, NATIVE_PAIRS)


def python() -> None:
    _against("python", "bare loop", bare_rate, PAIRS)


@on_one_cpu()
def _against(engine: str, peer: str, peer_rate: Callable[[str, Shape], float], pairs: int) -> None:
    ratios = []

    def row(backend: str, shape: Shape) -> list[object]:
        result = compare(
            partial(our_rate, backend, shape, engine), partial(peer_rate, backend, shape), pairs
        )
        ratios.append(result.ratio)
        return [backend, shape, *result.cells(",.0f")]

    print_table(
        ["type", "records", f"{engine}, items/s", f"{peer}, items/s", *RATIO_TITLES],
        (row(backend, shape) for backend in BACKENDS for shape in SHAPES),
    )
    print(f"worst {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}\n")


def engines() -> None:
    def row(backend: str, shape: Shape) -> list[object]:
        words = [DBTHROUGHPUT, "run", database(backend, shape), *AT_ONCE_FLAGS, "--engine"]
        found = compare_at_once([*words, "native"], [*words, "python"], pairs=5)
        return [backend, shape, *found.cells(",.0f")]

    titles = ["type", "records", "native, items/s", "python, items/s", *RATIO_TITLES]
    print_table(titles, starmap(row, product(BACKENDS, SHAPES)))
