"""The command's side of a run: it starts workers and takes them through the run's steps."""

import mmap
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from itertools import count
from pathlib import Path

from dbthroughput.backends.faults import explaining_deaths
from dbthroughput.document import as_plain_data
from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.measure.listings import Listings
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import describe_run
from dbthroughput.measure.record import Record
from dbthroughput.measure.result import DatabaseFacts, Interval, Run
from dbthroughput.measure.statistics import FULLY_CACHED, is_notable_fetch
from dbthroughput.measure.workload import OPTIONS, SELECTING, Workload
from dbthroughput.system.atomic import write_file
from dbthroughput.system.channel import Message
from dbthroughput.system.crew import Crew

_JOB = "dbthroughput.measure.worker.job:serve"
_SECONDS_TO_STOP = 1
_SECONDS_TO_STOP_AND_RENDER = 10
# How long before the common start the word goes out, so that every reader has it in time.
_NOTICE_NS, _NOTICE_NS_PER_READER = 2_000_000, 500_000


class Listener:
    """Hears of a command's runs while they go on."""

    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        """The first record has been read."""

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Entered while keys are listed; gives a function that takes the count so far."""
        return nullcontext(lambda count: None)

    def measured(self, intervals: Sequence[Interval]) -> None:
        """These intervals have just finished."""

    def ran(self, run: Run) -> None:
        """One of a workload's several runs has just finished."""

    def waiting(self) -> None:
        """Called often while workers are waited for. Raising ends them."""

    def advanced(self, done: int, total: int) -> None:
        """A command that runs several workloads has come this far. Nothing is being timed."""


class Session:
    """One run. Its workers end when `resources` is closed."""

    def __init__(
        self, plan: Plan, listener: Listener, listings: Listings, resources: ExitStack
    ) -> None:
        self._plan, self._workload, self._team = plan, plan.workload, plan.team
        self._listener = listener
        self._on_listed: Callable[[int], None] = lambda count: None
        self._listings, self._listing = listings, listings.of(plan)
        self._awaited: list[Message] = []
        first = plan.team.rank * plan.workload.workers
        own = range(first, first + plan.workload.workers)
        self.record = Record(plan.team.host, first, [{} for _ in own])
        request = {
            "workload": as_plain_data(plan.workload),
            "backend": as_plain_data(plan.backend),
            "options": plan.backend_options,
            "key_list": self._listing.key_list,
            "workers": plan.workers,
        }
        requests = [{**request, "worker": worker} for worker in own]
        self._explain_crash = plan.backend.crash_explainer(
            Path(plan.workload.path), plan.backend_options
        )
        self._lifeline, our_end = os.pipe()
        resources.callback(os.close, self._lifeline)
        try:
            descriptors = [*self._listing.key_list, self._lifeline]
            crew = Crew(_JOB, requests, descriptors, plan.workload.python)
            self._crew = resources.enter_context(crew)
            self.record.warnings = crew.warnings
        finally:
            resources.callback(os.close, our_end)  # before the crew is waited for

    def run(self) -> None:
        self.open()
        self.assign()
        self.load_cache()
        if self._workload.warmup:
            self.command("warm_up")
        self._read_rounds()
        self.finish()

    def open(self) -> None:
        if len(set(self._team.exchange(self._workload.flags(OPTIONS)))) > 1:
            raise UsageError("--mpi: every rank must be given the same options")
        self.command("open")
        self._listener.opened(*describe_run(self._plan, self.record))
        if len(set(self._team.exchange(self.record.workers[0]["engine"]))) > 1:
            raise UsageError("--mpi: not every rank has the native engine; give --engine python")

    def assign(self) -> None:
        listing = self._listing
        if self._plan.needs_listing:
            listing.found = listing.found or self._divide()
            self.record.selected_records = listing.found["records"]
            self.record.key_list_bytes = sum(os.fstat(file).st_size for file in listing.key_list)
        self.command("assign", found=listing.found)

    def load_cache(self) -> None:
        afresh = self._listings.must_reload(self._workload)
        if self._workload.cache == "warm":
            self._command_once_per_host("load_cache", afresh=afresh)

    def check_cache_unopened(self) -> float | None:
        self.command("check_cache_unopened", workers=1)
        return self.record.workers[0].get("cached_unopened")

    def check_cache(self) -> float | None:
        self._command_once_per_host("check_cache")
        return self.record.workers[0].get("cached_fraction")

    def time_one_batch(self, enough: float) -> float:
        """The least that a batch takes, or a time under `enough`."""
        self.command("time_one_batch", enough=enough)
        return float(self.record.workers[0]["batch_seconds"])

    def take_turn(self) -> None:
        """Read one interval."""
        self._read(start_at=None, elapsed=self.record.until_ns, pause_at=None, intervals=1)

    def finish(self) -> None:
        self.command("finish")
        while not self._crew.finished:
            self._listen()
        self.record.complete = True

    def wind_down(self) -> None:
        """Let the workers end their intervals, render a profile and release their locks."""
        for worker in self._crew.workers:
            worker.ask_to_stop()
            worker.send({"do": "finish"})
        patience = _SECONDS_TO_STOP_AND_RENDER if self._workload.profile else _SECONDS_TO_STOP
        deadline = time.monotonic() + patience
        while not self._crew.finished and time.monotonic() < deadline:
            with suppress(Error, ValueError):  # ValueError: the interrupt cut a message in two
                self._listen()

    def command(self, name: str, workers: int | None = None, **arguments: object) -> None:
        self.start(name, workers, **arguments)
        self.wait()

    def start(self, name: str, workers: int | None = None, **arguments: object) -> None:
        """Tell the first `workers`, or all, to carry it out."""
        self._awaited = self.record.workers[:workers]
        for worker, reply in zip(self._crew.workers, self._awaited, strict=False):
            reply["done"] = None
            worker.send({"do": name, **arguments})

    def wait(self) -> None:
        while not all(reply["done"] for reply in self._awaited):
            self._listen()

    def _divide(self) -> Message:
        workload, first = self._workload, self.record.workers[0]
        self._listing.clear()
        if self._team.rank == 0:
            is_whole = not workload.flags(SELECTING)
            with self._listener.listing(first["records"] if is_whole else None) as self._on_listed:
                self.command("divide", workers=1)
        found: Message = self._team.exchange(first.get("found", {}))[0]
        self._team.share(self._listing.key_list)
        return found

    def _read_rounds(self) -> None:
        """One round; or, from a cold cache, one for each pass."""
        workload, team, record = self._workload, self._team, self.record
        evicting, elapsed = workload.cache == "cold", 0
        for number in count(1):
            if evicting:
                self.command("reopen")
                self._command_once_per_host("evict")
            if evicting or number == 1:
                self.check_cache()
            if number == 1 and workload.profile and team.rank == 0:
                self.command("attach_profiler", workers=1, lifeline=self._lifeline)
            team.exchange(None)
            notice = _NOTICE_NS + _NOTICE_NS_PER_READER * workload.workers * workload.threads
            start_at = time.monotonic_ns() + notice if self._plan.readers > 1 else None
            self._read(start_at=start_at, elapsed=elapsed, pause_at=number if evicting else None)
            own = record.until_ns, record.total("more"), evicting and self._stayed_in_memory()
            untils, more, stayed = zip(*team.exchange(own), strict=True)
            if not any(more):
                return
            elapsed = max(untils)
            # Where eviction does nothing, as on tmpfs, pausing for each pass could take hours.
            evicting = evicting and not all(stayed)

    def _stayed_in_memory(self) -> bool:
        """Only on evidence: a count of bytes that is unknown is not zero."""
        record = self.record
        if (fetched := record.fetched("disk_bytes")) is None:
            return (record.cached_fraction or 0) >= FULLY_CACHED or not self._team.leads_host
        faulted = record.total("major_faults") * mmap.PAGESIZE
        return not is_notable_fetch(max(fetched, faulted), record.total("bytes"))

    def _read(self, **arguments: int | None) -> None:
        self.command("read", None, **arguments)
        if self.record.total("stopped"):
            cause = "a worker was stopped by SIGTERM from elsewhere"
            raise DatabaseError(self._workload.path, cause)

    def _command_once_per_host(self, name: str, **arguments: object) -> None:
        self._team.exchange(None)
        if self._team.leads_host:
            self.command(name, 1, **arguments)
        self._team.exchange(None)

    def _listen(self) -> None:
        self._team.check()
        self._listener.waiting()
        for worker, message in self._messages():
            if "profile" in message and self._workload.profile:
                write_file(Path(self._workload.profile), message.pop("profile").encode("latin-1"))
            if "listed" in message:
                self._on_listed(message["listed"])
            if intervals := self.record.take(worker, message):
                self._listener.measured(intervals)

    def _messages(self) -> Iterator[tuple[int, Message]]:
        with explaining_deaths(Path(self._workload.path), self._explain_crash):
            yield from self._crew.receive()
