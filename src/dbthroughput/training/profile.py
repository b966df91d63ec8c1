"""What the hook has seen of the making of one loader's batches, in all processes together."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from dbthroughput.training.hook.profiler import ENDING
from dbthroughput.training.thresholds import CLEAR_RATIO, SOME

_MOST_OBSERVATIONS, _MOST_PROCESSES, _MOST_READINGS, _MOST_STRAGGLERS = 1000, 256, 100, 32


class Frame(NamedTuple):
    file: str  # empty for a function in C
    line: int
    function: str  # with its module
    is_users: bool = False  # it is their script, or defines their dataset, transforms or collating


Stack = tuple[Frame, ...]  # the outermost comes first


class Span(NamedTuple):
    """The shares of the time to make batches that one stack has."""

    stack: Stack
    cpu: float
    storage: float
    waiting: float  # for anything else

    @property
    def share(self) -> float:
        return self.cpu + self.storage + self.waiting


class Place(NamedTuple):
    file: str
    line: int


class Line(Struct):
    """What traces saw of one of the user's lines, with all that it calls in libraries."""

    seconds: float = 0
    tiny_seconds: float = 0  # in stretches of under 0.1 ms between two calls or lines
    read_bytes: float = 0
    made_bytes: float = 0
    made_values: float = 0
    numbers: float = 0  # Python's own, that it takes or makes
    shape: tuple[int, ...] = ()  # of the largest array that it has made
    takes_arrays: bool = False
    reads_chunks: bool = False  # it indexes an array that says it is stored in chunks

    def add(self, other: "Line") -> None:
        for name in self.__struct_fields__:
            both = getattr(self, name), getattr(other, name)
            setattr(self, name, max(both, key=math.prod) if name == "shape" else sum(both))


class Observation(NamedTuple):
    """One run of a call or a line."""

    arguments: int | None  # with result, a fingerprint
    result: int | None
    result_bytes: int
    path: str | None  # that it opens


class Site(Struct):
    """The runs of a function, or of a line."""

    code: tuple[str, int, str] | None = None  # the function's file, first line and name
    runs: int = 0
    costly_runs: int = 0  # only those are observed
    observations: list[Observation] = []
    passes: list[object] = []  # of each observation; None where a trial made the batch again


class SiteKey(NamedTuple):
    file: str
    line: int  # 0 for a function of the user's, and else their line that calls it
    function: str  # empty for a line itself


class Holding(Struct, frozen=True, kw_only=True):
    """Something that the dataset refers to."""

    path: str  # such as .files[0]; the dataset's own is empty
    type: str
    attribute: str = ""  # of the class `owner`, which `file` defines if it is the user's
    owner: str = ""
    file: str = ""
    length: int | None = None
    is_inherited: bool = False  # it is an open file, and was when this worker was forked


class Contents(Struct, frozen=True):
    arrays: float = 0
    values: float = 0
    bytes: float = 0
    float_bytes: float = 0
    numbers: float = 0  # Python's own
    objects: float = 0
    shape: tuple[int, ...] = ()  # of the largest array


class LoaderSettings(Struct, frozen=True, kw_only=True):
    num_workers: int = 0
    persistent_workers: bool = False
    shuffles: bool = False
    dataset: str = "map"
    batch_size: int | None = None
    in_order: bool | None = None  # None where PyTorch has no such setting
    should_shuffle: bool = False  # its sampler says so itself
    has_epochs: bool = False  # its sampler must be told of each
    draws_all: bool = False  # the sampler has as many indexes as the dataset
    fingerprint: int | None = None


class WorkerPass(NamedTuple):
    """One pass of a worker, or of a process without workers."""

    rank: int | None
    pass_id: int
    worker: int | None


class Reading(NamedTuple):
    samples: int
    private_bytes: int


class Report(Struct, frozen=True, kw_only=True):
    pid: int = 0
    rank: int | None = None
    dataset: str | None = None
    loader: LoaderSettings | None = None
    worker: int | None = None
    pass_id: int = 0
    failure: str | None = None
    is_first: bool = False  # of its process's first fetch, which does much only once
    is_again: bool = False  # of a batch that a trial has had made for the second time
    cpus: list[int] = []
    threads: int = 0
    totals: dict[str, float] = {}
    ticks: list[tuple[Stack, float]] = []
    traced: list[tuple[Stack, float, float, float]] = []
    names: dict[str, dict[str, str]] = {}
    stalls: list[tuple[Stack, bool, float]] = []  # with whether it was at work, and the seconds
    sites: list[tuple[str, int, str, Site]] = []
    lines: list[tuple[str, int, Line]] = []
    holdings: list[Holding] = []
    batch: Contents | None = None
    sample: Contents | None = None
    has_few_values: bool = False
    digests: list[int] = []
    slowest: list[tuple[float, str]] = []
    sample_seconds: list[tuple[int, int]] = []
    memory: Reading | None = None


class _Times:
    def __init__(self) -> None:
        self.totals: dict[str, float] = defaultdict(float)
        self.ticks: dict[Stack, float] = defaultdict(float)
        self.traced: list[dict[Stack, float]] = [defaultdict(float) for _ in range(3)]

    def add(self, report: Report) -> None:
        for name, value in report.totals.items():
            self.totals[name] += value
        for stack, seconds in report.ticks:
            self.ticks[stack] += seconds
        for stack, *parts in report.traced:
            for table, seconds in zip(self.traced, parts, strict=True):
                table[stack] += seconds


class Profile:
    """Adds up the reports on one loader, in bounded memory however long the job runs."""

    def __init__(self) -> None:
        self._first, self._later = _Times(), _Times()
        self.loaders: dict[int | None, LoaderSettings] = {}  # by rank
        self.names: dict[str, dict[str, str]] = defaultdict(dict)  # what each file has imported
        self.sites: dict[SiteKey, Site] = {}
        self.lines: dict[Place, Line] = defaultdict(Line)
        self._stalls: dict[tuple[Stack, bool], float] = defaultdict(float)
        self.holdings: dict[str, Holding] = {}  # by path, as first seen
        self.growing: dict[str, Holding] = {}  # as last seen
        self.inherited: dict[str, Holding] = {}
        self.digests: dict[WorkerPass, list[int]] = {}  # of a stream's samples, or of indexes
        self.memory: dict[int, list[Reading]] = {}  # by process
        self.slowest: dict[str, list[float]] = {}  # the seconds of each fetch, by index
        self.sample_seconds: Counter[int] = Counter()  # by the bits of their microseconds
        self.cpus: set[int] = set()
        self.threads = 0
        self.batch = self.sample = Contents()
        self.has_few_values = False  # a batch's largest array has, although they are floats

    def add(self, report: Report) -> None:
        if report.loader:
            self.loaders[report.rank] = report.loader
            return
        worker = WorkerPass(report.rank, report.pass_id, report.worker)
        if not report.is_again:  # or it would have found caches warm
            (self._first if report.is_first else self._later).add(report)
            for file, number, line in report.lines:
                self.lines[Place(file, number)].add(line)
        for file, names in report.names.items():
            self.names[file].update(names)
        for *key, site in report.sites:
            self._add_site(SiteKey(*key), site, None if report.is_again else worker[:2])  # type: ignore[arg-type]
        for stack, is_at_work, seconds in report.stalls:
            self._stalls[stack, is_at_work] += seconds
        for each in report.holdings:
            if (each.length or 0) > (self.holdings.setdefault(each.path, each).length or 0):
                self.growing[each.path] = each
            if each.is_inherited:
                self.inherited[each.path] = each
        if report.digests and (worker in self.digests or len(self.digests) < _MOST_PROCESSES):
            self.digests.setdefault(worker, []).extend(report.digests)
        if report.memory:
            self._add_reading(report.pid, report.memory)
        for seconds, index in report.slowest:
            self.slowest[index] = sorted([*self.slowest.get(index, ()), seconds])[-2:]
        slowest = sorted(self.slowest.items(), key=lambda each: -each[1][-1])
        self.slowest = dict(slowest[:_MOST_STRAGGLERS])
        self.sample_seconds.update(dict(report.sample_seconds))
        self.cpus.update(report.cpus)
        self.threads = max(self.threads, report.threads)
        if report.batch and report.batch.bytes >= self.batch.bytes:
            self.batch, self.sample = report.batch, report.sample or self.sample
            self.has_few_values = report.has_few_values

    def _add_site(self, key: SiteKey, new: Site, pass_: object) -> None:
        site = self.sites.setdefault(key, Site(new.code))
        site.runs, site.costly_runs = site.runs + new.runs, site.costly_runs + new.costly_runs
        site.observations = (site.observations + new.observations)[-_MOST_OBSERVATIONS:]
        site.passes = (site.passes + [pass_] * len(new.observations))[-_MOST_OBSERVATIONS:]

    def _add_reading(self, pid: int, reading: Reading) -> None:
        self.memory.setdefault(pid, []).append(reading)
        if len(self.memory[pid]) > _MOST_READINGS:
            del self.memory[pid][1:-1:2]
        if len(self.memory) > _MOST_PROCESSES:
            del self.memory[next(iter(self.memory))]

    @property
    def loader(self) -> LoaderSettings | None:
        return next(iter(self.loaders.values()), None)

    @property
    def _times(self) -> _Times:
        return self._later if self._later.totals["fetches"] else self._first

    def total(self, name: str) -> float:
        """Returns a total over the fetches that were profiled."""
        return self._times.totals[name]

    def share(self, name: str) -> float:
        return min(1, self.total(name) / (self.total("seconds") or 1))

    @property
    def busy(self) -> float:
        """The share of the time to make batches that is CPU time.

        The time in the queue for a core is left out, since it tells of the machine and of no line.
        """
        own = self.total("seconds") - self.total("queued_seconds")
        return min(1, self.total("cpu_seconds") / own) if own > 0 else 1

    @property
    def helped(self) -> float:
        """The share of it in which other threads work instead, as a video decoder's do."""
        others = self.total("process_seconds") - self.total("cpu_seconds")
        return min(1 - self.busy, max(0, others) / (self.total("seconds") or 1))

    def spans(self) -> list[Span]:
        """Returns the largest first. What the samples do not account for has no span."""
        spans, whole = self._usual_spans(), self.total("all_seconds") or math.inf
        # Few stalls fall into the batches that are looked into, so they have samples of their own.
        for (stack, is_at_work), seconds in self._stalls.items():
            place = own_place(stack)
            known = sum(each.share for each in spans if own_place(each.stack) == place)
            more = (min(1, seconds / whole) - known) / (1 - known or 1)
            if not stack:  # its line is unknown, but it is none of those that were seen
                usual = self.total("seconds") / (self.total("fetches") or 1)
                more = min(seconds, whole - usual * self.total("all_fetches")) / whole
            if more > 0:
                spans = [Span(x.stack, *((1 - more) * y for y in x[1:])) for x in spans]
                spans.append(Span(stack, more * is_at_work, 0, more * (not is_at_work)))
        return sorted((x for x in spans if x.stack and x.share), key=lambda x: -x.share)

    def _usual_spans(self) -> list[Span]:
        times, busy = self._times, self.busy
        cpu = _scaled(self._cpu_table(), busy)
        # Traces tell where it waits, unless they came by too little of the waiting.
        waited = sum(sum(table.values()) for table in times.traced[1:])
        whole = waited + sum(times.traced[0].values())
        factor = (1 - busy) / waited if waited > SOME * (1 - busy) * whole else 0
        stacks = {*cpu, *(stack for table in times.traced[1:] for stack in table)}
        helped, spans = self.helped / (1 - busy or 1), []
        for stack in stacks:
            storage, waiting = (factor * table.get(stack, 0) for table in times.traced[1:])
            spans.append(
                Span(stack, cpu.get(stack, 0) + helped * waiting, storage, (1 - helped) * waiting)
            )
        return spans

    def _cpu_table(self) -> dict[Stack, float]:
        """Traces are exact to the line, but slow Python down, and can miss what is rare."""
        times = self._times
        traced, totals = times.traced[0], times.totals
        usual = totals["traces"] * totals["cpu_seconds"] / (totals["fetches"] or 1)
        is_as_costly = usual / CLEAR_RATIO < sum(traced.values()) < usual * CLEAR_RATIO
        if (is_as_costly and not totals["cut_traces"]) or not times.ticks:
            return traced
        scale = sum(times.ticks.values()) / (totals["traced_cpu"] or 1)
        return _with_builtins(_with_operators(times.ticks, traced, scale), traced)


def own_place(stack: Stack) -> Place | None:
    """Returns its innermost line of the user's."""
    return next((Place(x.file, x.line) for x in reversed(stack) if x.is_users), None)


def _with_operators(
    ticks: dict[Stack, float], traced: dict[Stack, float], scale: float
) -> dict[Stack, float]:
    """Moves ticks back to the long operators that they belong to, as far as traces show.

    Those ticks land on a later line, or in the caller. `scale` turns the seconds of traces into
    those of ticks.
    """
    moved = defaultdict(float, ticks)
    for stack, seconds in traced.items():
        if not (stack and stack[-1].is_users):
            continue
        *callers, last = stack
        beside = (x for x in ticks if x and x[:-1] == stack[:-1])
        later = [x for x in beside if x[-1].function == last.function and x[-1].line > last.line]
        landing = min(later, default=tuple(callers))
        late = min(moved[landing], scale * seconds - moved[stack])
        if late > 0:
            moved[landing], moved[stack] = moved[landing] - late, moved[stack] + late
    return moved


def _with_builtins(ticks: dict[Stack, float], traced: dict[Stack, float]) -> dict[Stack, float]:
    """Adds to each line the C function that traces show it mostly in. Ticks cannot see one."""
    by_line = defaultdict(list)
    for stack, seconds in traced.items():
        by_line[stack[:-1] if stack and not stack[-1].file else stack].append((seconds, stack))
    return {max(by_line[x])[1] if x in by_line else x: y for x, y in ticks.items() if y}


def _scaled(table: dict[Stack, float], total: float) -> dict[Stack, float]:
    whole = sum(table.values()) or 1
    return {stack: total * seconds / whole for stack, seconds in table.items()}


class Profiles(defaultdict[str | None, Profile]):
    """The profiles, by dataset. That of a loader which is no DataLoader has no name."""

    def __init__(self, reports: Iterable[Any] = ()) -> None:
        super().__init__(Profile)
        self.failure: str | None = None  # of the hook's sampler
        self.add(reports)

    def add(self, reports: Iterable[Any]) -> None:
        for each in reports:
            report = msgspec.convert(each, Report)
            self.failure = self.failure or report.failure
            self[report.dataset].add(report)


def take_reports(folder: Path) -> Iterator[Any]:
    for file in sorted(folder.glob(f"*{ENDING}")):
        yield json.loads(file.read_bytes())
        file.unlink()
