"""Turns the batches of a trial into a stretch that stands for the steady job, and its intervals."""

import math
from collections.abc import Iterable, Sequence
from itertools import dropwhile, pairwise

from msgspec.structs import replace

from dbthroughput.analysis import estimates
from dbthroughput.measure.drivers.histogram import Histogram
from dbthroughput.measure.messages import DriverTotals
from dbthroughput.measure.workload import Workload
from dbthroughput.training.thresholds import FEWEST_BATCHES, WARM_UP_STEPS
from dbthroughput.training.timeline import Batch, Stream, StreamFacts, usual_step


def batches_of(streams: Sequence[Stream]) -> list[Batch]:
    """Returns copies of the first stream's batches, each with what the others gave after it.

    The others are loaders of the same loop, as in `zip(a, b)`, or the same one made anew.
    """
    place = streams[0].facts.file, streams[0].facts.line
    logs = [
        (batch.arrived, (x.facts.file, x.facts.line) == place and not x.turns, batch)
        for x in streams
        for batch in x.log or ()
    ]
    leader = set(map(id, streams[0].log or ()))
    found: list[Batch] = []
    for _, is_alike, batch in sorted(logs, key=lambda each: each[0]):
        if is_alike or id(batch) in leader:
            found.append(replace(batch))
        elif found:
            found[-1].has_learnt |= batch.has_learnt
            found[-1].samples += batch.samples
            found[-1].waited += batch.waited + batch.ending
            found[-1].step = (found[-1].step or 0) + (batch.step or 0)
    return found


def with_usual_steps(batches: list[Batch]) -> int:
    """Gives a usual step to those that warmed up, and returns their number."""
    steps = [int(x.step) for x in batches if x.step is not None and not x.is_open]
    if not steps:
        return 0
    usual = usual_step(steps[:WARM_UP_STEPS], len(steps), sum(steps), sum(x * x for x in steps))
    for index, batch in enumerate(batches):
        if index < usual.warm_up or batch.step is None:
            batch.step = usual.mean
        elif batch.is_open:
            batch.step = min(batch.step, usual.typical)
    return usual.warm_up


def steady(batches: list[Batch], facts: StreamFacts, is_whole: bool) -> list[Batch]:
    """Leaves warming up out, and has the start of an epoch weigh as much as it does in the job.

    Where the batches are `is_whole`, as those of a job that has ended, all of them count.
    """
    warm_up = with_usual_steps(batches)
    ends = [index + 1 for index, batch in enumerate(batches) if batch.is_last]
    if is_whole or len(ends) > 1:  # the first epoch also does what a job does only once
        return batches if is_whole else batches[ends[0] : ends[-1]]
    # A full queue hides the loader's pace, be it after a slow step or at the start of an epoch.
    size, starts = 1 + facts.queue, [index for index, x in enumerate(batches) if x.is_first]
    heads = {index for start in starts for index in range(start, start + size)}
    body = [x for index, x in enumerate(batches) if index >= warm_up + size and index not in heads]
    body = in_whole_steps(body)
    whole = [head for start in starts if len(head := batches[start : start + size]) == size]
    if not body:
        return batches if len(starts) > FEWEST_BATCHES else []  # an iterator for each step
    # After --warmup, no epoch may have started yet.
    extra = _nanoseconds(whole[-1]) - size * _nanoseconds(body) / len(body) if whole else 0
    extra += sum(batch.ending for batch in body)
    length = len(first_epoch(batches)) or facts.batches or math.inf
    return [replace(x, waited=x.waited + max(0, extra) / length, ending=0) for x in body]


def first_epoch(batches: list[Batch]) -> list[Batch]:
    """Returns the batches of the first epoch that is whole, if there is one."""
    begun = list(dropwhile(lambda batch: not batch.is_first, batches))
    return begun[: next((index for index, batch in enumerate(begun, 1) if batch.is_last), 0)]


def in_whole_steps(batches: list[Batch]) -> list[Batch]:
    """Trims both ends to a backward pass, since several batches may be fetched for each."""
    marks = [index + 1 for index, batch in enumerate(batches) if batch.has_learnt]
    return batches[marks[0] : marks[-1]] if len(marks) > 1 else batches


def _nanoseconds(batches: Iterable[Batch]) -> float:
    return sum(batch.nanoseconds for batch in batches)


class Intervals:
    """Cuts batches into the intervals that a workload asks for, and keeps their totals."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.closed: list[tuple[int, float]] = []  # the samples and nanoseconds of each
        self.totals, self.samples, self.passes, self.nanoseconds = DriverTotals(), 0, 0, 0.0
        self.latencies = Histogram() if workload.latency else None
        self.waits: list[int] = []  # under MPI, that of each batch
        self.since_ns = self.until_ns = 0  # when the first batch and the last arrived
        self._samples, self._open_ns = 0, 0.0

    @classmethod
    def of(cls, batches: Sequence[Batch], workload: Workload) -> "Intervals":
        """Cuts batches into intervals: without a length, of equally many passes or steps."""
        intervals = cls(workload)
        if workload.has_length:  # its last interval stays open until that is long enough
            for batch in batches:
                intervals.add(batch)
            return intervals
        for flag in ("is_last", "has_learnt", "nanoseconds"):  # the largest units that will do
            marks = [index + 1 for index, batch in enumerate(batches) if getattr(batch, flag)]
            if len(marks) >= FEWEST_BATCHES and marks[-1] == len(batches):
                break
        count = min(FEWEST_BATCHES, len(marks))
        cuts = [marks[len(marks) * (part + 1) // count - 1] for part in range(count)]
        for start, end in pairwise([0, *cuts]):
            for batch in batches[start:end]:
                intervals.add(batch)
            intervals.close()
        return intervals

    @property
    def is_full(self) -> bool:
        """Whether they have the length that the workload asks for."""
        workload = self._workload
        return (
            len(self.closed) >= (workload.repeat or math.inf)
            or self.nanoseconds >= 1e9 * (workload.duration or math.inf)
            or self.passes >= (workload.passes or math.inf)
        )

    @property
    def error(self) -> float:
        """Half the width of the rate's 95% interval, as a share of the rate."""
        found = estimates.of_rate([estimates.Total(*each) for each in self.closed])
        return found.high / found.ratio - 1 if found.high else math.inf

    def add(self, batch: Batch) -> None:
        if self.is_full:
            return
        workload, totals, nanoseconds = self._workload, self.totals, batch.nanoseconds
        self._samples, self._open_ns = self._samples + batch.samples, self._open_ns + nanoseconds
        self.nanoseconds, self.passes = self.nanoseconds + nanoseconds, self.passes + batch.is_last
        self.samples += batch.samples
        self.since_ns, self.until_ns = self.since_ns or batch.arrived, batch.arrived
        totals.batches += 1
        totals.waited_ns += round(batch.waited + batch.ending)
        if batch.is_first:
            totals.first_batches += 1
            totals.first_batch_ns += round(batch.waited)
        if self.latencies is not None:
            self.latencies.add(round(batch.waited))
        if workload.mpi:
            self.waits.append(round(batch.waited) if self.waits else 0)
        is_long = self._open_ns >= 1e9 * (workload.interval or math.inf)
        if is_long or self._samples >= (workload.report_interval or math.inf) or self.is_full:
            self.close()

    def close(self) -> None:
        if self._samples:
            self.closed.append((self._samples, max(1, self._open_ns)))
            self._samples, self._open_ns = 0, 0.0
