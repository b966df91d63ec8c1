"""Estimates of a ratio, with 95% intervals that assume nothing about the noise's distribution."""

import math
import statistics
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from typing import NamedTuple

_TAILS = 40  # each tail may hold 1/40 of the probability
_MOST_STEPS_TO_COUNT = 2_000_000


class Estimate(NamedTuple):
    """The ends are None where the samples are too few for any 95% interval."""

    ratio: float
    low: float | None
    high: float | None


def paired(ratios: Sequence[float]) -> Estimate:
    """Returns the median, with the sign test's interval."""
    size = len(ratios)
    ways = (math.comb(size, below) for below in range(size))
    return _between_ranks(sorted(map(math.log, ratios)), _outcomes_in_tail(ways, 2**size))


def unpaired(baseline: Sequence[float], candidate: Sequence[float]) -> Estimate:
    """Returns Hodges and Lehmann's shift of the log rates, with the rank-sum test's interval."""
    shifts = sorted(math.log(new / old) for old in baseline for new in candidate)
    return _between_ranks(shifts, _rank_sum_tail(*sorted((len(baseline), len(candidate)))))


def _between_ranks(logs: Sequence[float], rank: int) -> Estimate:
    """`rank` counts from 1 at either end of the sorted `logs`."""
    ratio = math.exp(statistics.median(logs))
    if rank == 0:
        return Estimate(ratio, None, None)
    return Estimate(ratio, math.exp(logs[rank - 1]), math.exp(logs[-rank]))


def _outcomes_in_tail(ways: Iterable[int], total: int) -> int:
    return sum(so_far * _TAILS <= total for so_far in accumulate(ways))


@cache
def _rank_sum_tail(fewer: int, more: int) -> int:
    half = fewer * more // 2
    if fewer * half > _MOST_STEPS_TO_COUNT:
        deviation = math.sqrt(fewer * more * (fewer + more + 1) / 12)
        return int(statistics.NormalDist(fewer * more / 2, deviation).inv_cdf(1 / _TAILS) + 0.5)
    # The number of orderings with each Mann-Whitney U is a Gaussian binomial's coefficient.
    ways = [1] + [0] * half
    for step in range(1, fewer + 1):
        for wins in range(half, more + step - 1, -1):
            ways[wins] -= ways[wins - more - step]
        for wins in range(step, half + 1):
            ways[wins] += ways[wins - step]
    return _outcomes_in_tail(ways, math.comb(fewer + more, fewer))
