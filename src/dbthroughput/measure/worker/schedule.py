"""Cuts one reader's run into intervals, and ends it."""

from collections.abc import Iterator

from dbthroughput.errors import UsageError
from dbthroughput.measure.compiled.loop import UNLIMITED, Loop, stop_requested
from dbthroughput.measure.messages import Timing
from dbthroughput.measure.workload import ENOUGH_PASSES, MAX_INTERVALS, Workload


def nanoseconds(seconds: float | None) -> int:
    return UNLIMITED if seconds is None else round(seconds * 1e9)


def read_records(loop: Loop, max_items: int, max_ns: int, max_passes: int) -> Timing:
    """It has a frame of its own, since pyinstrument charges compiled code to its Python caller."""
    return loop.read(max_items, max_ns, max_passes)


class Schedule:
    """A run has one round, or several if the cache policy pauses it.

    Times are on the run's own axis, which starts at the common start and leaves the pauses out.
    """

    def __init__(self, loop: Loop, workload: Workload, most_intervals: int = MAX_INTERVALS) -> None:
        self.loop = loop
        self.finished = False
        self.end = 0  # of the last read
        self.items = self.bytes = 0
        self._workload = workload
        self._most_intervals = most_intervals
        self._remaining_ns = nanoseconds(workload.duration)
        self._count = self._wall_ns = 0
        self.pass_seconds: float | None = None
        self._open: Timing | None = None  # an interval goes on across a pause

    def run_round(
        self,
        start_at: int | None,
        elapsed: int,
        pause_at: int | None,
        pause_after: int | None = None,
    ) -> Iterator[Timing]:
        """Each interval as it finishes, until the run ends, `pause_at` passes are done, or
        `pause_after` nanoseconds have passed and nothing is in flight.

        The clock's time `start_at`, or else the first read, is `elapsed` on the axis.
        """
        workload, driver = self._workload, self.loop.driver
        max_items, max_ns = workload.report_interval or UNLIMITED, nanoseconds(workload.interval)
        last_pass = workload.passes or UNLIMITED
        max_passes = min(last_pass, pause_at or UNLIMITED)
        round_ns, round_items = pause_after or UNLIMITED, UNLIMITED
        while not self.finished:
            start, wall, cpu, items, size = self._open or (None, 0, 0, 0, 0)
            timed_pass = self._next_timed_pass()
            clock, more_wall, more_cpu, more_items, more_size = read_records(
                self.loop,
                min(max_items - items, round_items),
                min(max_ns - wall, self._remaining_ns, round_ns),
                min(max_passes, timed_pass),
            )
            start_at = clock if start_at is None else start_at
            now = elapsed + clock - start_at
            more_wall = max(more_wall, 1)  # a coarse clock must not make a rate infinite
            if more_items or self._open:
                wall, items = wall + more_wall, items + more_items
                self._open = (
                    now if start is None else start,
                    wall,
                    cpu + more_cpu,
                    items,
                    size + more_size,
                )
                self._remaining_ns -= more_wall
                self._wall_ns += more_wall
                self.end = now + more_wall
                self.items += more_items
                self.bytes += more_size
            if driver.passes() == timed_pass:
                self.pass_seconds = self._wall_ns / 1e9 / timed_pass
            is_full = items >= max_items or wall >= max_ns
            self.finished = (
                (is_full and self._count + 1 == workload.repeat)
                or self._remaining_ns <= 0
                or driver.passes() >= last_pass
                or (driver.found_nothing and not workload.passes)
                or stop_requested()
            )
            if is_full or self.finished:
                yield from self.close_interval()
            round_ns, round_items = round_ns - more_wall, round_items - more_items
            if round_ns <= 0:
                round_ns, round_items = UNLIMITED, driver.drain()
            if driver.passes() >= max_passes or round_items <= 0:
                return

    def _next_timed_pass(self) -> int:
        """A run of few passes ends somewhere in one, whose records need not be typical."""
        passes = self.loop.driver.passes()
        # An accelerator would run dry at the end of each.
        return passes + 1 if passes < ENOUGH_PASSES and not self._workload.step_time else UNLIMITED

    def close_interval(self) -> Iterator[Timing]:
        timing, self._open = self._open, None
        if timing is None:
            return
        self._count += 1
        if self._count > self._most_intervals:
            raise UsageError(f"a run has at most {MAX_INTERVALS:,} intervals; make them longer")
        yield timing
