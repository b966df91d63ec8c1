"""What happened in a run. The field names are those of result schema 1."""

import math
import mmap
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from dbthroughput.document import SOME, Count, Document, Positive
from dbthroughput.measure.subject import DataLoaderFacts
from dbthroughput.measure.workload import Workload

FULLY_CACHED = 0.99
OWN_FETCH_BYTES = 1e6  # this much may be our own code being paged in

_SMALL_RECORD_BYTES = 1000
_DROPPED_TO = 0.6
_QUANTILES = {"p50": (1, 2), "p90": (9, 10), "p99": (99, 100), "p999": (999, 1000)}


class Interval(Struct, frozen=True, kw_only=True):
    worker: int = 0  # numbered across all MPI ranks
    thread: int = 0
    index: int
    start: float  # since the readers' common start, less the pauses
    seconds: Positive
    cpu_seconds: float  # of the reading thread
    items: Count  # records, or a loader's samples
    bytes: int | None  # of keys and values; unknown for a loader


class Reader(Struct, frozen=True, kw_only=True):
    worker: int
    thread: int
    host: str
    items: int
    bytes: int | None
    seconds: float
    cpu_seconds: float
    items_per_second: float


class Host(Struct, frozen=True, kw_only=True):
    name: str
    readers: int
    cpu_count: int
    items: int
    bytes: int | None
    share: float  # of all items
    cached_fraction: float | None
    disk_bytes: int | None


class Latency(Struct, frozen=True, kw_only=True):
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


class Stages(Struct, frozen=True, kw_only=True):
    """The readers' seconds in each stage, which add up to the intervals' time."""

    read: float
    decode: float
    reorder: float
    consumer: float

    @property
    def total(self) -> float:
        return self.read + self.decode + self.reorder + self.consumer


class Remote(Struct, frozen=True, kw_only=True):
    """The requests to an object store while the clock ran, with those that read ahead."""

    requests: int  # with the retries
    retries: int
    bytes: int
    first_byte_seconds: float | None  # on average
    untimed_requests: int  # to find, open and list the data, and to warm up
    untimed_bytes: int


class Summary(Struct, frozen=True, kw_only=True):
    items: Count
    bytes: int | None
    seconds: Positive  # from the common start to the end of the last read, less the pauses
    items_per_second: Positive
    bytes_per_second: float | None
    cpu_seconds: float  # the workers', while they read
    spread: float | None  # the standard deviation of the intervals' rates, over their mean
    wraps: int  # complete passes
    crc32: int | None  # under --checksum, of each key and value in turn
    selected_records: int | None  # in one pass, where they were listed
    wait_seconds: float  # the intervals' wall time less their CPU time
    # Of the data files just before timing; the worst pass of a cold run. It is sampled above 16 GiB
    # or 2,048 files, and hidden for files that you neither own nor may write.
    cached_fraction: float | None
    # Fetched from storage while timed; unknown on FUSE and some network file systems, and the whole
    # machine's on ZFS.
    disk_bytes: int | None
    untimed_disk_bytes: int | None  # fetched from opening until timing started
    major_faults: int
    peak_memory_bytes: int  # the workers' own, without the mapped database
    latency: Latency | None  # under --latency
    stages: Stages | None = None
    other_cpu_seconds: float | None = None  # the part outside the reading threads
    batches: int | None = None  # of a loader or an accelerator
    first_batch_seconds: float | None = None  # a loader's mean wait for the first of a pass
    utilisation: float | None = None  # the accelerators' busy share, under --job or --step-time
    waiting: float | None = None  # the share of the time for which a loop was blocked on its loader
    ceiling: float | None = None  # a job's items a second while a few batches were replayed to it
    held_up: float | None = None  # the share of the time for which keeping its files paused a job
    low: float | None = None  # with high, the 95% interval of a job's rate
    high: float | None = None
    epoch_seconds: float | None = None  # for one pass, where the run shows that
    held_bytes: int | None = None  # under a held cache, the mean that was cached
    held_fraction: float | None = None
    paused_disk_bytes: int | None = None  # fetched while the clock stood still
    remote: Remote | None = None  # from an object store


class Run(Struct, frozen=True, kw_only=True):
    phases: Mapping[str, float]  # the untimed steps, such as open, list_keys or evict
    intervals: Annotated[tuple[Interval, ...], SOME]
    readers: Annotated[tuple[Reader, ...], SOME]
    hosts: Annotated[tuple[Host, ...], SOME]
    summary: Summary


class DatabaseFacts(Struct, frozen=True, kw_only=True):
    path: str
    type: str
    size_bytes: int | None  # of the data files; unknown for a URL
    records: int | None  # where that is known without a scan
    locked: bool | None = None  # whether a reader's lock was taken
    verified: bool | None = None  # whether the format's checks covered what was read
    parts: int = 1
    allocated_bytes: int | None = None  # the room on disk
    missing: tuple[str, ...] = ()  # the signs that it is incomplete
    missing_parts: int = 0
    reads_directly: bool = False  # past the page cache


class DataFacts(Struct, frozen=True, kw_only=True):
    """The data that a watched job was seen to read."""

    path: str
    type: str  # a backend's name, or else the files' ending, such as h5
    size_bytes: int | None  # unknown above 20,000 files
    cached_fraction: float | None  # when it was found, just after training began
    fetches_are_counted: bool


class Gate(Struct, frozen=True, kw_only=True):
    min_rate: float | None
    passed: bool
    min_utilisation: float | None = None


class Result(Document, frozen=True, kw_only=True):
    """What `run` writes: a finished or interrupted measurement."""

    kind: str = "run"
    database: DatabaseFacts
    workload: Workload  # every option by its library name, with defaults filled in
    machine: Mapping[str, Any]  # CPUs and memory within any limits, kernel, file system, versions
    runs: Annotated[tuple[Run, ...], SOME]
    summary: Summary  # pools the runs
    complete: bool  # false after an interrupt
    gate: Gate | None = None
    code: Mapping[str, str] = field(default_factory=dict)  # the file of each of your functions
    data_loader: DataLoaderFacts | None = None
    job_loader: str | None = None  # under --job, the file and line where it was made
    created: str | None = None  # in UTC
    load_average: float | None = None  # of the machine, at the start
    commit: str | None = None  # of your code
    commit_modified: bool | None = None
    in_stretches: bool = False  # a scan jumped about, to cover all the data
    starts_after_first_batch: bool = False  # only in files up to 0.3.0
    needs_no_pass: bool = False  # the job ran to its end, or its batches do not come in passes
    verdict: Literal["pass", "fail", "inconclusive"] | None = None
    why_inconclusive: str | None = None  # wherever the status is 4

    def each_run(self) -> "list[Result]":
        return [replace(self, runs=(run,), summary=run.summary) for run in self.runs]

    @property
    def is_shuffled(self) -> bool:
        facts = self.data_loader
        return self.workload.order != "sequential" or bool(facts and facts.shuffles)

    @property
    def is_spread_out(self) -> bool:
        """Whether even a part of a pass comes from all over the data."""
        is_mixed = self.workload.shuffles_records or bool(
            self.data_loader and self.data_loader.shuffles
        )
        return is_mixed or self.in_stretches

    @property
    def covers_the_data(self) -> bool:
        return self.summary.wraps >= len(self.runs) or self.is_spread_out or self.needs_no_pass

    @property
    def fits_in_memory(self) -> bool:
        return bool((self.database.size_bytes or 0) < self.machine.get("memory_bytes", math.inf))

    @property
    def rates(self) -> list[float]:
        """Items a second, of each run."""
        return [run.summary.items_per_second for run in self.runs]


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
    """Returns the rates' relative deviation, weighted by time so that slivers count less."""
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
    """Returns the bytes read, or a guess that serves only to judge a loader's fetches."""
    return _SMALL_RECORD_BYTES * items if size is None else size


def is_notable_fetch(fetched: int, bytes_read: int) -> bool:
    return fetched > bytes_read / 100


def came_from_memory(total: Summary) -> bool | None:
    """Returns None if that cannot be observed."""
    if total.remote:
        return False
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


class Drop(NamedTuple):
    seconds: float
    items: int
    before: float
    after: float


def drop_in(result: Result) -> Drop | None:
    """Finds where the rate of its first run fell, and stayed down."""
    series = steps(result.runs[0].intervals)
    if len(series) > 1 and series[-1].seconds < series[-2].seconds / 2 and result.workload.interval:
        series.pop()  # a sliver
    rates = [step.rate for step in series]
    sums = list(accumulate(rates))
    best_after = list(accumulate(reversed(rates), max))[::-1]
    # Two intervals before, and at least two and a fifth of the run after.
    for split in range(2, len(rates) - max(2, len(rates) // 5) + 1):
        before = sums[split - 1] / split
        if best_after[split] < _DROPPED_TO * min(before, max(rates[split - 2 : split])):
            after = (sums[-1] - sums[split - 1]) / (len(rates) - split)
            return Drop(series[split].start, sum(x.items for x in series[:split]), before, after)
    return None
