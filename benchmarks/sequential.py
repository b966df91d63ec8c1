"""Each engine against its peer: native against C++, python against a bare loop."""

import statistics
from collections.abc import Callable
from functools import partial

from harness import (
    BACKENDS,
    RATIO_TITLES,
    SHAPES,
    Shape,
    bare_rate,
    baseline_rate,
    compare,
    on_one_cpu,
    our_rate,
    print_table,
)


def native() -> None:
    _against("native", "C++ baseline", baseline_rate)


def python() -> None:
    _against("python", "bare loop", bare_rate)


@on_one_cpu()
def _against(engine: str, peer: str, peer_rate: Callable[[str, Shape], float]) -> None:
    ratios = []

    def row(backend: str, shape: Shape) -> list[object]:
        result = compare(
            partial(our_rate, backend, shape, engine), partial(peer_rate, backend, shape)
        )
        ratios.append(result.ratio)
        return [backend, shape, *result.cells(",.0f")]

    print_table(
        ["type", "records", f"{engine}, items/s", f"{peer}, items/s", *RATIO_TITLES],
        (row(backend, shape) for backend in BACKENDS for shape in SHAPES),
    )
    print(f"worst {min(ratios):.2f}, geometric mean {statistics.geometric_mean(ratios):.2f}\n")
