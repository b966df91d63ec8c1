"""All that one rank's workers have reported in one run."""

import os
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import astuple

from dbthroughput.measure.messages import (
    Counters,
    Done,
    DriverTotals,
    Finished,
    Opened,
    RoundRead,
    Timed,
)
from dbthroughput.measure.result import (
    OWN_FETCH_BYTES,
    Interval,
    bytes_or_a_guess,
    is_notable_fetch,
)
from dbthroughput.notices import Notice
from dbthroughput.storage.traffic import Traffic


class HeldRound(NamedTuple):
    nanoseconds: int
    cached_bytes: float  # on average
    data_bytes: int


class RunLog(Struct):
    host: str
    first_worker: int  # workers are numbered across all ranks
    warnings: Mapping[str, Notice]  # by code
    knows_bytes: bool = True  # those of a loader's records cannot be seen
    started: float = field(default_factory=time.time)
    load_average: float = field(default_factory=lambda: os.getloadavg()[0])
    opened: dict[int, Opened] = field(default_factory=dict)  # by worker, as are the next two
    rounds: dict[int, RoundRead] = field(default_factory=dict)
    finished: dict[int, Finished] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)  # the slowest worker's
    intervals: list[Interval] = field(default_factory=list)
    counts: dict[tuple[int, int], int] = field(default_factory=dict)  # of intervals, by reader
    totals: dict[tuple[int, int], Timed] = field(default_factory=dict)  # by reader
    cached_fractions: list[float] = field(default_factory=list)  # one before each round
    held: list[HeldRound] = field(default_factory=list)
    paused_seconds: float = 0  # from the first round's start to the last one's end, but not timed
    selected_records: int | None = None
    skips_records: bool = False  # so what its readers take for a pass is none
    key_list_bytes: int = 0
    empty_profile: bool = False
    complete: bool = False

    def note(self, worker: int, done: Done) -> None:
        for name, seconds in done.phases.items():
            self.phases[name] = max(self.phases.get(name, 0), seconds)
        match done.answer:
            case Opened():
                self.opened[worker] = done.answer
            case RoundRead():
                self.rounds[worker] = done.answer
            case Finished():
                self.finished[worker] = done.answer

    def warn(self, notice: Notice) -> None:
        self.warnings = {**self.warnings, notice.code: notice}

    def add_intervals(self, worker: int, timed: Timed) -> list[Interval]:
        """Returns the new ones."""
        reader = self.first_worker + worker, timed.thread
        known = self.counts.get(reader, 0)
        intervals = [
            Interval(
                worker=reader[0],
                thread=reader[1],
                index=index,
                start=start / 1e9,
                seconds=wall / 1e9,
                cpu_seconds=cpu / 1e9,
                items=items,
                bytes=size if self.knows_bytes else None,
            )
            for index, (start, wall, cpu, items, size) in enumerate(timed.timings, known)
        ]
        self.intervals += intervals
        self.counts[reader], self.totals[reader] = known + len(intervals), timed
        return intervals

    @property
    def until_ns(self) -> int:
        """The time from the common start to the end of the last read."""
        return max((timed.until for timed in self.totals.values()), default=0)

    @property
    def counters(self) -> Counters:
        by_worker = (astuple(each.counters) for each in self.rounds.values())
        return Counters(*map(sum, zip(*by_worker, strict=True)))

    @property
    def traffic(self) -> Traffic:
        """All that its workers have asked of an object store, timed or not."""
        return sum((each.traffic[1] for each in self.rounds.values() if each.traffic), Traffic())

    @property
    def is_out_of_bytes(self) -> bool:
        return any(each.is_out_of_bytes for each in self.rounds.values())

    @property
    def bytes_read(self) -> int:
        counters = self.counters
        return bytes_or_a_guess(counters.bytes if self.knows_bytes else None, counters.items)

    @property
    def cached_fraction(self) -> float | None:
        """The cached share at the start, or in a cold run, the largest before any pass."""
        if self.counters.remote_readers and self.if_counted(0) is None:
            return None  # the files that we checked need not hold the data
        return max(self.cached_fractions, default=None)

    def if_counted(self, fetched: int) -> int | None:
        """Returns `fetched`, or None where the kernel does not see this dataset's fetches."""
        if any(each.traffic for each in self.rounds.values()):
            return None
        counters = self.counters
        counted = counters.disk_bytes + counters.untimed_disk_bytes
        shows_itself = counted > OWN_FETCH_BYTES and is_notable_fetch(counted, self.bytes_read)
        is_local = all(each.fetches_are_counted for each in self.opened.values())
        return fetched if shows_itself or (is_local and not counters.remote_readers) else None


def driver_totals(logs: Iterable[RunLog]) -> DriverTotals:
    by_reader = (astuple(timed.tally) for log in logs for timed in log.totals.values())
    return DriverTotals(*map(sum, zip(*by_reader, strict=True)))
