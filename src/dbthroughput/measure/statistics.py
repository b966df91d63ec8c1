"""Arithmetic on intervals, latencies and storage counters."""

import math
import mmap
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from dbthroughput.measure.result import Interval, Latency, Summary

FULLY_CACHED = 0.99
OWN_FETCH_BYTES = 1e6  # this much may be our own code being paged in

_SMALL_RECORD_BYTES = 1000
_QUANTILES = {"p50": (1, 2), "p90": (9, 10), "p99": (99, 100), "p999": (999, 1000)}


class Step(NamedTuple):
    """One interval of every reader."""

    start: float
    seconds: float
    items: int
    rate: float


def by_reader(intervals: Iterable[Interval]) -> dict[tuple[int, int], list[Interval]]:
    readers: dict[tuple[int, int], list[Interval]] = {}
    for interval in intervals:
        readers.setdefault((interval.worker, interval.thread), []).append(interval)
    return readers


def steps(intervals: Iterable[Interval]) -> list[Step]:
    """Returns the total rate over time, for as long as every reader was at work."""
    return [
        Step(
            start=min(each.start for each in group),
            seconds=min(each.seconds for each in group),
            items=sum(each.items for each in group),
            rate=sum(each.items / each.seconds for each in group),
        )
        for group in zip(*by_reader(intervals).values(), strict=False)
    ]


def spread(series: Sequence[Step]) -> float | None:
    """It is weighted by time, so that a sliver of a last interval cannot dominate."""
    if len(series) < 2:
        return None
    seconds = math.fsum(step.seconds for step in series)
    mean = math.fsum(step.rate * step.seconds for step in series) / seconds
    variance = math.fsum((step.rate - mean) ** 2 * step.seconds for step in series) / seconds
    return math.sqrt(variance) / mean


def percentiles(buckets: Iterable[Sequence[int]], largest_ns: int) -> Latency | None:
    """Finds them by nearest rank, from pairs of nanoseconds and count."""
    ordered = sorted(map(tuple, buckets))
    if not ordered:
        return None
    totals = list(accumulate(count for _, count in ordered))
    found = {}
    for name, (above, below) in _QUANTILES.items():
        rank = next(
            index for index, total in enumerate(totals) if total * below >= totals[-1] * above
        )
        found[name] = min(ordered[rank][0], largest_ns) / 1e9
    return Latency(**found, max=largest_ns / 1e9)


def bytes_or_a_guess(size: int | None, items: int) -> int:
    """The guess serves only to judge whether a loader's fetches are worth a mention."""
    return _SMALL_RECORD_BYTES * items if size is None else size


def is_notable_fetch(fetched: int, bytes_read: int) -> bool:
    return fetched > bytes_read / 100


def came_from_memory(total: Summary) -> bool | None:
    """Returns None if that cannot be observed."""
    fetched = max(total.disk_bytes or 0, total.major_faults * mmap.PAGESIZE)
    if is_notable_fetch(fetched, bytes_or_a_guess(total.bytes, total.items)):
        return False
    if total.disk_bytes is not None:
        return True
    return None if total.cached_fraction is None else total.cached_fraction >= FULLY_CACHED


def head_start(held_fraction: float | None) -> float:
    """Returns how much faster a shuffled pass can start than it is on the whole.

    With a share x cached, its first reads miss 1 - x of the time. Records that it has read then
    push out those that it has not, so that the whole pass misses (1 - x)(1 - ln(1 - x)).
    """
    share = held_fraction or 0
    return 1 - math.log(1 - share) if share < FULLY_CACHED else 1
