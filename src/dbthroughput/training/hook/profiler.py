"""Looks into the making of batches, in whichever process makes them, and leaves reports of that."""

from __future__ import annotations

import atexit
import functools
import gc
import os
import resource
import sys
import threading
import weakref
from collections import Counter, defaultdict
from contextlib import suppress
from json import dumps
from os import listdir, rename
from os.path import abspath
from time import monotonic_ns, perf_counter, process_time, thread_time
from typing import Any, Callable

from ..thresholds import TINY_SECONDS
from . import probes, pytorch
from .calls import Calls
from .credit import EARLY_PASSES, Credit
from .memory import Gauge
from .notes import open_file, rank
from .objects import attribute, is_a, raise_unless_ours, with_plain_tensors
from .samples import Digests, SampleTimes, TimedIndexes
from .stacks import Stack, Stacks, Ticker, Tracer, is_main_thread
from .trial import Trial
from .values import Contents

ENDING = ".report"
_FIRST_REPORT, _LAST_REPORT = 0.2, 20  # the seconds between two of them
_MOST_UNREAD = 2000  # the command has died
_MOST_DATASETS = 50
_LONGEST_TRACE = 3  # seconds, where a trial has ordered it


class _Process:
    folder: str | None = None
    is_patched = False
    passes = 0  # that it has started, or its parent had
    handles: frozenset[int] = frozenset()  # the ids of those that were open when a pass started

    def __init__(self) -> None:
        self.profilers: dict[str | None, _Profiler] = {}
        self.latest: Any = None  # of those, which the next fetch will most likely need again
        self.busy = threading.Lock()  # one fetch at a time, and only the outermost
        self.stacks = Stacks()
        self.ticker = Ticker(self.stacks)


_process = _Process()


def start(folder: str) -> None:
    _Process.folder = folder
    module: Any = sys.modules.get("torch.utils.data.dataloader")
    if module and not _Process.is_patched:
        _Process.is_patched = True
        _patch(module)


def flush() -> None:
    for each in list(_process.profilers.values()):
        if each.totals["all_fetches"]:
            _guarded(each.report)


def of_call(fetch: Callable[[], Any]) -> Any:
    """Profiles one fetch of a loader that is no DataLoader."""
    profiler = _Process.folder and _guarded(_profiler_of, None)
    if not profiler:
        return fetch()
    return profiler.around(fetch)


def _guarded(work: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `work`. If that fails, profiling ends, while the job and its timing go on."""
    try:
        with with_plain_tensors():
            return work(*arguments)
    except Exception as error:
        raise_unless_ours(error)
        cause = f"{type(error).__name__}: {error}"
    try:
        _write({"failure": cause})
    except OSError as error:
        raise_unless_ours(error)
    _Process.folder = None
    return None


def _patch(module: Any) -> None:
    iterator, begin = module._BaseDataLoaderIter, module._BaseDataLoaderIter.__init__

    @functools.wraps(begin)
    def __init__(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        begin(self, loader, *arguments, **keywords)
        if _Process.folder:
            _guarded(_note_pass, loader)

    def profiled(original: Any) -> Any:
        @functools.wraps(original)
        def fetch(self: Any, indexes: Any) -> Any:
            profiler = _process.latest
            if not (_Process.folder and profiler and profiler.fetcher() is self):
                profiler = _process.latest = _Process.folder and _guarded(_profiler_of, self)
            return profiler.around(original, self, indexes) if profiler else original(self, indexes)

        return fetch

    iterator.__init__ = __init__
    for fetcher in pytorch.fetchers():
        fetcher.fetch = profiled(fetcher.fetch)


def _note_pass(loader: Any) -> None:
    """Notes the facts of a loader as its pass starts, before any worker is forked."""
    pytorch.name_for_workers(dataset := attribute(loader, "dataset"))
    _Process.passes += 1
    _Process.handles = frozenset()
    if _Process.passes > _MOST_DATASETS:
        return
    held = list(probes.holdings(dataset))
    _Process.handles = frozenset(id(item) for item, facts in held if facts["is_handle"])
    facts = {
        **pytorch.facts_of(loader),
        "batch_size": pytorch.declared_size(loader),
        "in_order": attribute(loader, "in_order"),
        "draws_all": pytorch.draws_all(loader),
        "has_epochs": hasattr(type(pytorch.sampler_of(loader)), "set_epoch"),
        "should_shuffle": pytorch.should_shuffle(loader),
        "fingerprint": probes.identity_of(dataset) if rank() is not None else None,
    }
    _write({"dataset": pytorch.name_of(dataset), "loader": facts})


def _profiler_of(fetcher: Any) -> _Profiler | None:
    name = fetcher and pytorch.name_of(fetcher.dataset)
    if name not in _process.profilers and len(_process.profilers) < _MOST_DATASETS:
        _process.profilers[name] = _Profiler(name, fetcher)
    if (profiler := _process.profilers.get(name)) and fetcher:
        profiler.note_fetcher(fetcher)
    return profiler


class _Profiler:
    """Profiles the fetches from one dataset, in one process."""

    _samples: Any = None  # of the batch that is being made
    _collate: Any = None
    _tracer: Tracer | None

    def __init__(self, name: str | None, fetcher: Any) -> None:
        worker = fetcher and sys.modules["torch.utils.data"].get_worker_info()
        self._identity = {"dataset": name, "worker": worker.id if worker else None}
        self._credit, self._memory = Credit(_Process.passes), Gauge(_Process.passes < 2)
        self._report_at = self._usual_seconds = 0.0
        self._fetches = self._size = 0
        # All workers of a pass have the same seed. Those that persist count their passes on.
        self._pass_id = (worker.seed - worker.id if worker else 0) + 1000 * _Process.passes
        self._passes = _Process.passes - 1
        self.fetcher: Callable[[], Any] = lambda: None
        self._is_slow = self._was_traced = False
        self._is_stream = not fetcher or hasattr(fetcher, "dataset_iter")
        self._is_indexed = not self._is_stream and (
            fetcher.auto_collation and not pytorch.fetches_batches(fetcher.dataset)
        )
        self._digests = Digests(self._is_stream, self._credit.seconds / 2)
        self._clear()
        if fetcher:
            self._facts["holdings"] = self._holdings(fetcher, bool(worker))
            _note_own_files(fetcher)
        _process.ticker.install()
        if worker:  # which ends without running exit hooks
            sys.modules["multiprocessing.util"].Finalize(None, flush, exitpriority=100)

    def _clear(self) -> None:
        self.totals: Any = Counter()
        self._ticks: dict[Stack, float] = defaultdict(float)
        self._traced: list[tuple[Stack, list[float]]] = []
        self._calls = Calls(_process.stacks)
        self._facts: dict[str, Any] = {"digests": []}
        self._times = SampleTimes()

    def note_fetcher(self, fetcher: Any) -> None:
        """Notes the start of a pass, since each pass has a new fetcher."""
        if self.fetcher() is fetcher:
            return
        if self._facts["digests"] or self._calls.sites:
            self.report()
        self.fetcher, self._passes = weakref.ref(fetcher), self._passes + 1
        self._pass_id += 1
        self._digests.start_pass(self._passes <= EARLY_PASSES)

    def around(self, fetch: Callable[..., Any], *arguments: Any) -> Any:
        """Returns or raises just what `fetch` does."""
        self._fetches += 1
        start = perf_counter()
        if Trial.current and Trial.current.orders.traces and self._fetches > 1:
            self._time_again(Trial.current, *arguments[:1])
            return self._trace_twice(fetch, arguments)
        is_due = start >= self._credit.look_at or self._digests.wanted
        batch = self._look_into(fetch, arguments, False) if is_due else fetch(*arguments)
        self.totals["all_fetches"] += 1
        self.totals["all_seconds"] += (seconds := perf_counter() - start)
        self._credit.making += seconds
        if is_due and start >= self._report_at:
            _guarded(self._report_when_due, *arguments[:1])
        return batch

    def _time_again(self, trial: Trial, fetcher: Any = None) -> None:
        """Fetches the samples that were slow in an earlier trial, once in each process."""
        for index in trial.settings["slow_samples"].pop(self._identity["dataset"], ()):
            start = perf_counter()
            with suppress(LookupError):  # another rank may hold less of the data
                fetcher.dataset[index]
                slowest = [(perf_counter() - start, str(index))]
                _write({**self._identity, "is_again": True, "slowest": slowest})

    def _trace_twice(self, fetch: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        """Makes a batch again, which shows what a later epoch would repeat. A stream cannot."""
        for is_again in (False, True)[: 2 - self._is_stream]:
            batch = self._look_into(fetch, arguments, True)
            self._facts.update(is_ordered=True, is_again=is_again)
            _guarded(self.report)
        return batch

    def _look_into(self, fetch: Callable[..., Any], arguments: Any, is_ordered: bool) -> Any:
        if not _process.busy.acquire(blocking=False):
            return fetch(*arguments)
        try:
            _process.stacks.root, batch, self._tracer = sys._getframe(), None, None
            try:
                begun = _guarded(self._begin, is_ordered, *arguments)
                batch = fetch(*(begun or arguments))
            finally:
                self._halt()
            if begun is not None:
                _guarded(self._end, is_ordered, batch, *begun)
            return batch
        finally:
            _process.stacks.root, self._samples = None, None
            _process.busy.release()

    def _begin(self, is_ordered: bool, fetcher: Any = None, indexes: Any = None) -> tuple[Any, ...]:
        if is_ordered and (self.totals or self._facts["digests"]):
            self.report()
        now, credit = perf_counter(), self._credit
        credit.earn(_Process.passes)
        self._collate, cpu = None, thread_time()
        is_due = credit.allows_a_trace and not self._was_traced and self._fetches > 1
        self._was_traced = (is_due or is_ordered) and Tracer.is_free()
        if fetcher and (self._was_traced or self._fetches == 1 or self._digests.wanted):
            self._collate = fetcher, fetcher.collate_fn
            fetcher.collate_fn = functools.partial(self._keep_samples, fetcher.collate_fn)
        tick = functools.partial(_process.ticker.start, self._ticks)
        if self._was_traced:
            allowance = _LONGEST_TRACE if is_ordered else credit.seconds
            self._tracer = Tracer(_process.stacks, allowance, self._calls.on_event, tick)
            self._calls.begin()
        if (self._is_slow or credit.seconds > 0) and type(indexes) is list and self._is_indexed:
            indexes = TimedIndexes(indexes, self._tracer)
        self._before = _readings()
        # Starting the timer and ending the look cost about twice as much again.
        credit.note_look(now, 3 * (self._before["cpu_seconds"] - cpu))
        (self._tracer.start if self._tracer else tick)()
        return (fetcher, indexes) if fetcher else ()

    def _keep_samples(self, collate: Callable[[Any], Any], samples: Any) -> Any:
        self._samples = list(samples) if type(samples) is list else None
        return collate(samples)

    def _halt(self) -> None:
        if self._tracer:
            self._tracer.stop()
            self._calls.end()
        _process.ticker.stop()
        if self._collate:
            self._collate[0].collate_fn, self._collate = self._collate[1], None

    def _end(self, is_ordered: bool, batch: Any, fetcher: Any = None, indexes: Any = None) -> None:
        used = {name: value - self._before[name] for name, value in _readings().items()}
        start, tracer = perf_counter(), self._tracer
        size = list.__len__(indexes) if is_a(indexes, list) else 1
        if tracer:
            for name in ("seconds", "cpu_seconds", "process_seconds"):
                used[name] = max(0, used[name] - tracer.cost)
            part = min(1, tracer.wall / (self._usual_seconds or 1)) if tracer.is_cut else 1
            self.totals.update(traces=1, cut_traces=int(tracer.is_cut))
            self.totals.update(traced_cpu=tracer.cpu, traced_fetches=part)
            self._traced += tracer.seconds.items()
            self._credit.seconds -= 0 if is_ordered else tracer.cost
            self._credit.expect_traces_like(tracer.cost, tracer.is_cut)
        else:
            self._usual_seconds = used["seconds"]
        # A full collection of garbage would make a straggler of any sample.
        if type(indexes) is TimedIndexes and not used["collections"]:
            self._times.add(indexes)
        if not is_ordered:
            self.totals.update(used, fetches=1, samples=size)
        self._is_slow, self._size = used["seconds"] > TINY_SECONDS * size, size
        if (tracer or self._fetches == 1) and "batch" not in self._facts:
            contents = Contents(pytorch.without_count(batch))
            self._facts.update(batch=contents.facts(), has_few_values=contents.has_few_values())
            self._facts["sample"] = Contents(self._samples[0]).facts() if self._samples else {}
        self._credit.seconds -= perf_counter() - start
        if self._digests.wanted and not is_ordered:
            items = (self._samples or [batch]) if self._is_stream else [indexes]
            self._facts["digests"] += self._digests.of(items)

    def _report_when_due(self, fetcher: Any = None) -> None:
        now, before = perf_counter(), self._memory.bytes
        if self._memory.update():
            self._facts["memory"] = [self._fetches * self._size, self._memory.bytes]
        if self._memory.bytes != before and fetcher and self._fetches > 1:
            self._facts["holdings"] = self._holdings(fetcher, is_forked=False)
        self.report()
        self._report_at = now + max(_FIRST_REPORT, min(_LAST_REPORT, (now - self._credit.born) / 3))

    def _holdings(self, fetcher: Any, is_forked: bool) -> list[dict[str, Any]]:
        return [
            {**facts, "is_inherited": is_forked and id(item) in _Process.handles}
            for item, facts in probes.holdings(fetcher.dataset)
            if not is_a(item, str, int, float, type(None))
        ]

    def report(self) -> None:
        names: dict[str, dict[str, str]] = defaultdict(dict)
        for code, namespace in list(_process.stacks.namespaces.items()):
            file = abspath(code.co_filename)
            names[file].update(probes.imported_names(namespace, code.co_names))
        _process.stacks.namespaces.clear()
        found = {
            **self._identity,
            **self._facts,
            **self._calls.facts(),
            **self._times.facts(),
            "pass_id": self._pass_id,
            "is_first": self._fetches == 1,
            "cpus": sorted(os.sched_getaffinity(0)),
            "threads": len(listdir("/proc/self/task")),
            "totals": self.totals,
            "ticks": [(_described(stack), x) for stack, x in self._ticks.items()],
            "traced": [(_described(stack), *seconds) for stack, seconds in self._traced],
            "names": names,
        }
        self._clear()
        _write(found)


def _note_own_files(fetcher: Any) -> None:
    """Counts as the user's whatever defines their dataset, transforms and collating."""
    Stacks.defining.update(*map(probes.files_defining, (fetcher.dataset, fetcher.collate_fn)))
    for item, facts in probes.holdings(fetcher.dataset):
        if is_a(item, sys.modules["torch.utils.data"].Dataset):
            Stacks.defining.update(probes.files_defining(item))
        elif facts["is_callable"]:
            Stacks.transforms.update(probes.files_defining(item))


def _readings() -> dict[str, float]:
    try:
        with open_file("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            queued = int(file.read(100).split()[1]) / 1e9
    except OSError as error:
        raise_unless_ours(error)
        queued = 0  # then it counts as waiting for something unknown
    return {
        "queued_seconds": queued,
        "collections": gc.get_stats()[-1]["collections"],
        "disk_bytes": 512 * resource.getrusage(resource.RUSAGE_THREAD).ru_inblock,
        # Beside a background thread, the rest of the process is training.
        "process_seconds": (process_time if is_main_thread() else thread_time)(),
        "cpu_seconds": thread_time(),
        "seconds": perf_counter(),
    }


def _described(stack: Stack) -> list[tuple[str, int, str, bool]]:
    return [(abspath(x) if is_own else x, y, z, is_own) for x, y, z, is_own in stack]


def _write(report: dict[str, Any]) -> None:
    """Leaves a report for the command, which takes each file that has its final name."""
    if (folder := _Process.folder) and len(listdir(folder)) < _MOST_UNREAD:
        path = f"{folder}/{monotonic_ns():020}-{os.getpid()}"
        with open_file(path, "w") as file:
            file.write(dumps({"pid": os.getpid(), "rank": rank(), **report}))
        rename(path, path + ENDING)


def _forget_the_parent() -> None:
    global _process
    _process = _Process()


os.register_at_fork(after_in_child=_forget_the_parent)
atexit.register(flush)
