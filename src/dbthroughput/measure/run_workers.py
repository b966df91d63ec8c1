"""The workers of one run, as the command sees them: it gives commands and logs the replies."""

import math
import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from dbthroughput.errors import Error
from dbthroughput.measure.messages import (
    Command,
    Done,
    Finish,
    Listed,
    Profiled,
    Reply,
    Start,
    Timed,
)
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.system.atomic import write_file
from dbthroughput.system.launch import RUN_JOB
from dbthroughput.system.process import memory_file
from dbthroughput.system.workers import WorkerPool
from dbthroughput.units import format_long_time

_SECONDS_TO_STOP = 1
_SECONDS_TO_STOP_AND_RENDER = 10


class RunWorkers:
    """They end when `resources` is closed."""

    def __init__(self, plan: Plan, setup: SharedSetup, resources: ExitStack) -> None:
        self.on_listed: Callable[[int], None] = lambda count: None
        self._plan, self._listener, self._started = plan, setup.listener, time.time()
        self._awaited: set[int] = set()
        self._last_answer: object = None
        self._key_list, self._checkout = (
            setup.listing_for(plan).key_list,
            (plan.home or setup).checkout_for(plan),
        )
        self.lifeline, our_end = os.pipe()
        resources.callback(os.close, self.lifeline)
        self._silences: Counter[int] = Counter()  # in milliseconds, by worker
        self._timetable = None
        is_guarded = plan.workload.job and not plan.workload.keep_writes
        self._guard = plan.home.guard.connection if is_guarded else None
        try:
            if plan.workload.workers > 1 and plan.workload.step_time:
                from dbthroughput.measure.drivers.accelerator import timetable_bytes

                self._timetable = memory_file("dbthroughput-timetable")
                resources.callback(os.close, self._timetable)
                os.ftruncate(self._timetable, timetable_bytes(plan.workload.workers))
            descriptors = [*self._key_list, *filter(None, [self._timetable, self._guard])]
            descriptors += [self.lifeline] if plan.workload.profile else []
            pool = WorkerPool(RUN_JOB, self._requests(), Reply, descriptors, plan.workload.python)
            self._pool = resources.enter_context(pool)
        finally:
            resources.callback(os.close, our_end)  # before the workers are waited for
        self.log = self._new_log()

    def renew(self, plan: Plan, listener: Listener) -> None:
        """Starts another run of the same loader, in workers that were told to stay."""
        self._plan, self._listener = plan, listener
        self.log = self._new_log()
        for index, request in enumerate(self._requests()):
            self._awaited.add(index)
            self._pool.workers[index].send(request)
        self.wait()

    def signal_loaders(self, number: int) -> None:
        for opened in self.log.opened.values():
            for group in opened.process_groups:
                with suppress(ProcessLookupError):  # its death will be heard of
                    os.killpg(group, number)

    def tell(self, command: Command) -> None:
        """Has all of them carry it out."""
        self.start(command)
        self.wait()

    def ask_first(self, command: Command) -> Any:
        """Returns the first worker's answer. The others are not asked."""
        self.start(command, workers=1)
        self.wait()
        return self._last_answer

    def start(self, command: Command, workers: int | None = None) -> None:
        for index, worker in enumerate(self._pool.workers[:workers]):
            self._awaited.add(index)
            worker.send(command)

    @property
    def is_busy(self) -> bool:
        return bool(self._awaited)

    def wait(self, seconds: float | None = None) -> None:
        """Waits for their answers, but no longer than that."""
        deadline = time.monotonic() + (seconds or math.inf)
        while self._awaited and (left := deadline - time.monotonic()) > 0:
            before = time.monotonic()
            self._listen(left)
            if not self._plan.workload.subject.is_ours:
                self._require_signs_of_life(time.monotonic() - before)

    def finish(self, stay: bool = False) -> None:
        self.tell(Finish(stay))
        while not (stay or self._pool.finished):
            self._listen()
        self.log.complete = True

    def wind_down(self) -> None:
        """Lets them end their intervals, render a profile and release their locks."""
        for worker in self._pool.workers:
            worker.ask_to_stop()
            worker.send(Finish())
        patience = _SECONDS_TO_STOP_AND_RENDER if self._plan.workload.profile else _SECONDS_TO_STOP
        deadline = time.monotonic() + patience
        while not self._pool.finished and time.monotonic() < deadline:
            with suppress(Error, ValueError):  # ValueError: the interrupt cut a message in two
                self._listen()

    def _require_signs_of_life(self, waited: float) -> None:
        timeout = self._plan.workload.loader_timeout
        # A longer gap means that the command itself was suspended.
        self._silences.update(dict.fromkeys(self._awaited, round(1000 * min(waited, 0.2))))
        if max(self._silences.values(), default=0) > 1000 * timeout:
            self.wind_down()
            raise Error(
                f"the loader has given no batch for {format_long_time(timeout)}; if it is just "
                "slow, raise --loader-timeout"
            )

    def _requests(self) -> list[Start]:
        plan, first = self._plan, self._plan.group.rank * self._plan.workload.workers
        shared = self._checkout, plan.trial, os.environ.get("TMPDIR"), plan.stretches
        return [
            Start(
                plan.workload,
                plan.files,
                self._key_list,
                worker,
                plan.workers,
                plan.division,
                *shared,
                self._timetable,
                plan.group.leads_host and worker == first,
                os.environ.get("PYTHONPATH"),
                plan.reads_streams,
                self._guard,
                plan.max_bytes / plan.workers if plan.max_bytes < math.inf else None,
            )
            for worker in range(first, first + plan.workload.workers)
        ]

    def _new_log(self) -> RunLog:
        group, workload = self._plan.group, self._plan.workload
        first = group.rank * workload.workers
        return RunLog(group.host, first, self._pool.warnings, knows_bytes=workload.subject.is_ours)

    def _listen(self, seconds: float = math.inf) -> None:
        self._plan.group.check()
        self._listener.waiting()
        with self._plan.files.explaining_deaths(self._started):
            for worker, reply in self._pool.receive(seconds):
                self._silences[worker] = 0
                match reply:
                    case Done():
                        self.log.note(worker, reply)
                        self._last_answer = reply.answer
                        self._awaited.discard(worker)
                    case Timed() if intervals := self.log.add_intervals(worker, reply):
                        self._listener.measured(intervals)
                    case Listed():
                        self.on_listed(reply.records)
                    case Profiled() if file := self._plan.workload.profile:
                        self.log.empty_profile = not reply.sampled
                        write_file(Path(file), reply.content)
