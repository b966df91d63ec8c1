"""The command's side of a run: it starts workers and takes them through the run's steps."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from dbthroughput.backends.faults import errors_about
from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import describe_run, pool
from dbthroughput.measure.record import Record
from dbthroughput.measure.result import DatabaseFacts, Interval, Result, as_plain_data
from dbthroughput.measure.statistics import came_from_memory
from dbthroughput.measure.workload import SELECTING, Workload
from dbthroughput.system.atomic import write_file
from dbthroughput.system.channel import Message
from dbthroughput.system.crew import Crew
from dbthroughput.system.worker import WorkerDied

_JOB = "dbthroughput.measure.worker.job:serve"
_SECONDS_TO_STOP = 1
_SECONDS_TO_STOP_AND_RENDER = 10
# How long before the common start the word goes out, so that every reader has it in time.
_NOTICE_NS, _NOTICE_NS_PER_READER = 2_000_000, 500_000


class Listener:
    """Hears of a run while it goes on."""

    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        """The first record has been read."""

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Entered while keys are listed; gives a function that takes the count so far."""
        return nullcontext(lambda count: None)

    def measured(self, intervals: Sequence[Interval]) -> None:
        """These intervals have just finished."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run that had measured something."""

    def __init__(self, result: Result) -> None:
        self.result = result


def measure(plan: Plan, listener: Listener) -> Result:
    with _explaining_deaths(plan), ExitStack() as resources:
        session = _Session(plan, listener, resources)
        try:
            session.run()
        except KeyboardInterrupt:
            plan.team.interrupt()
            session.wind_down()
    records = plan.team.collect(session.record)
    if all(record.complete for record in records):
        return pool(plan, records)
    if any(record.intervals for record in records):
        raise Interrupted(pool(plan, records))
    raise KeyboardInterrupt


@contextmanager
def _explaining_deaths(plan: Plan) -> Iterator[None]:
    path = Path(plan.workload.path)
    try:
        yield
    except WorkerDied as death:
        cause = str(death)
        if death.crashed:
            with errors_about(path):
                cause = f"{cause}: {plan.backend.load()._explain_crash(path)}"
        raise DatabaseError(path, cause) from None


class _Session:
    def __init__(self, plan: Plan, listener: Listener, resources: ExitStack) -> None:
        self._plan, self._workload, self._team = plan, plan.workload, plan.team
        self._listener = listener
        self._on_listed: Callable[[int], None] = lambda count: None
        self._key_list: list[int] = []
        if plan.workload.order != "sequential":
            for name in ("locators", "bounds"):
                self._key_list.append(os.memfd_create(f"dbthroughput-{name}"))
                resources.callback(os.close, self._key_list[-1])
        first = plan.team.rank * plan.workload.workers
        own = range(first, first + plan.workload.workers)
        self.record = Record(plan.team.host, first, [{} for _ in own])
        request = {
            "workload": as_plain_data(plan.workload),
            "backend": as_plain_data(plan.backend),
            "options": plan.backend_options,
            "key_list": self._key_list,
            "workers": plan.workers,
        }
        requests = [{**request, "worker": worker} for worker in own]
        self._lifeline, our_end = os.pipe()
        resources.callback(os.close, self._lifeline)
        try:
            crew = Crew(_JOB, requests, [*self._key_list, self._lifeline])
            self._crew = resources.enter_context(crew)
        finally:
            resources.callback(os.close, our_end)  # before the crew is waited for

    def run(self) -> None:
        workload, team = self._workload, self._team
        if len(set(team.exchange(replace(workload, path="").command()))) > 1:
            raise UsageError("--mpi: every rank must be given the same options")
        self._open()
        self._command("assign", found=self._divide() if self._plan.needs_listing else None)
        if workload.cache == "warm":
            self._command_once_per_host("load_cache")
        if workload.warmup:
            self._command("warm_up")
        self._read_rounds()
        self._command("finish")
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

    def _open(self) -> None:
        self._command("open")
        self._listener.opened(*describe_run(self._plan, self.record))
        if len(set(self._team.exchange(self.record.workers[0]["engine"]))) > 1:
            raise UsageError("--mpi: not every rank has the native engine; give --engine python")

    def _divide(self) -> Message:
        workload, first = self._workload, self.record.workers[0]
        if self._team.rank == 0:
            is_whole = not workload.flags(SELECTING)
            with self._listener.listing(first["records"] if is_whole else None) as self._on_listed:
                self._command("divide", workers=1)
        found: Message = self._team.exchange(first.get("found", {}))[0]
        self._team.share(self._key_list)
        self.record.key_list_bytes = sum(os.fstat(file).st_size for file in self._key_list)
        return found

    def _read_rounds(self) -> None:
        """One round; or, from a cold cache, one for each pass."""
        workload, team, record = self._workload, self._team, self.record
        evicting, elapsed = workload.cache == "cold", 0
        for number in count(1):
            if evicting:
                self._command("reopen")
                self._command_once_per_host("evict")
            if evicting or number == 1:
                self._command_once_per_host("check_cache")
            if number == 1 and workload.profile and team.rank == 0:
                self._command("attach_profiler", workers=1, lifeline=self._lifeline)
            team.exchange(None)
            notice = _NOTICE_NS + _NOTICE_NS_PER_READER * workload.workers * workload.threads
            start_at = time.monotonic_ns() + notice if self._plan.readers > 1 else None
            self._command(
                "read", start_at=start_at, elapsed=elapsed, pause_at=number if evicting else None
            )
            if record.total("stopped"):
                raise DatabaseError(workload.path, "a worker was stopped by SIGTERM from elsewhere")
            own = [
                record.until_ns,
                *map(record.total, ("more", "bytes", "disk_bytes", "major_faults")),
            ]
            untils, more, *counters = zip(*team.exchange(own), strict=True)
            if not any(more):
                return
            elapsed = max(untils)
            # Where eviction does nothing, as on tmpfs, pausing for each pass could take hours.
            evicting = evicting and not came_from_memory(*map(sum, counters))

    def _command_once_per_host(self, name: str) -> None:
        self._team.exchange(None)
        if self._team.leads_host:
            self._command(name, workers=1)
        self._team.exchange(None)

    def _command(self, name: str, workers: int | None = None, **arguments: object) -> None:
        """Have the first `workers`, or all, carry it out, and wait until they have."""
        replies = self.record.workers[:workers]
        for worker, reply in zip(self._crew.workers, replies, strict=False):
            reply["done"] = None
            worker.send({"do": name, **arguments})
        while not all(reply["done"] for reply in replies):
            self._listen()

    def _listen(self) -> None:
        self._team.check()
        for worker, message in self._crew.receive():
            if "profile" in message and self._workload.profile:
                write_file(Path(self._workload.profile), message.pop("profile").encode("latin-1"))
            if "listed" in message:
                self._on_listed(message["listed"])
            if intervals := self.record.take(worker, message):
                self._listener.measured(intervals)
