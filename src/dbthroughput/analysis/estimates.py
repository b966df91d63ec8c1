"""Estimates of a ratio of two rates, with their 95% intervals."""

import math
import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from dbthroughput.measure.result import Result

RISK = 0.05  # that an interval misses the truth

FEWEST_FOR_AN_INTERVAL = 4


class Estimate(NamedTuple):
    """The ends are None where the samples are too few for any 95% interval."""

    ratio: float
    low: float | None
    high: float | None


class Total(NamedTuple):
    items: float
    seconds: float


def of_totals(
    baseline: Sequence[Total], candidate: Sequence[Total], are_paired: bool, risk: float = RISK
) -> Estimate:
    """Returns the ratio of all items over all seconds, in which a rare stall counts in full.

    Its interval is the jackknife's, which leaves out one run, or one pair, at a time.
    """
    (old, olds), (new, news) = _log_rates(baseline), _log_rates(candidate)
    if (runs := min(len(olds), len(news))) < FEWEST_FOR_AN_INTERVAL:
        return Estimate(math.exp(new - old), None, None)
    samples = [list(map(operator.sub, news, olds))] if are_paired else [olds, news]
    error = math.sqrt(sum((len(each) - 1) * statistics.pvariance(each) for each in samples))
    margin = _student(1 - risk / 2, runs - 1) * error
    return Estimate(*(math.exp(new - old + shift) for shift in (0, -margin, margin)))


def of_results(
    baseline: Result, candidate: Result, are_paired: bool, risk: float = RISK
) -> Estimate:
    """Returns the ratio of two results' rates, with an interval from their runs."""
    old, new = (
        [Total(run.summary.items, run.summary.seconds) for run in side.runs]
        for side in (baseline, candidate)
    )
    return of_totals(old, new, are_paired, risk)


def of_rate(parts: Sequence[Total]) -> Estimate:
    """Returns the rate of the parts of one run, with the jackknife's interval."""
    if not parts:
        return Estimate(0, None, None)
    return of_totals([Total(1, 1)] * len(parts), parts, are_paired=False)


def _log_rates(runs: Sequence[Total]) -> tuple[float, list[float]]:
    """Returns the log of the rate of all the runs, and that log with each run left out."""
    items, seconds = map(math.fsum, zip(*runs, strict=True))
    others = [math.log((items - x.items) / (seconds - x.seconds)) for x in runs if len(runs) > 1]
    return math.log(items / seconds), others


def _student(share: float, freedom: int) -> float:
    """Returns a quantile of Student's t, by Fisher's series. From 3 degrees on, it is within 1%."""
    z = statistics.NormalDist().inv_cdf(share)
    terms = [
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    ]
    return math.fsum(term / freedom**power for power, term in enumerate(terms))
