"""Cuts a run into intervals, and ends it."""

from collections.abc import Iterator
from itertools import count

from dbthroughput.errors import UsageError
from dbthroughput.measure.loop import UNLIMITED, Loop
from dbthroughput.measure.workload import MAX_INTERVALS, Workload

# Nanoseconds of start, wall time and CPU time; items; bytes.
Timing = tuple[int, int, int, int, int]


def nanoseconds(seconds: float | None) -> int:
    return UNLIMITED if seconds is None else round(seconds * 1e9)


def read_records(loop: Loop, max_items: int, max_ns: int, max_passes: int) -> Timing:
    """A frame of its own, because pyinstrument charges compiled code to its Python caller."""
    return loop.read(max_items, max_ns, max_passes)


def timed_intervals(loop: Loop, workload: Workload) -> Iterator[Timing]:
    """Each interval as it finishes. The time between them counts in nothing."""
    max_items = workload.report_interval or UNLIMITED
    max_passes = workload.passes or UNLIMITED
    interval_ns, remaining_ns = nanoseconds(workload.interval), nanoseconds(workload.duration)
    for index in count():
        if index == workload.repeat or remaining_ns <= 0:
            return
        start, wall, cpu, items, size = read_records(
            loop, max_items, min(interval_ns, remaining_ns), max_passes
        )
        if not items:  # the passes are done, or we were asked to stop
            return
        if index == MAX_INTERVALS:
            raise UsageError(f"a run has at most {MAX_INTERVALS:,} intervals; make them longer")
        wall = max(wall, 1)  # a coarse clock must not make a rate infinite
        remaining_ns -= wall
        yield start, wall, cpu, items, size
