"""The reading threads of one worker."""

import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from dbthroughput.measure.compiled.loop import UNLIMITED, Loop, request_stop
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.messages import Read, Timed, Timing
from dbthroughput.measure.worker.schedule import Schedule, nanoseconds
from dbthroughput.measure.workload import MAX_INTERVALS, Workload
from dbthroughput.system.channel import Channel
from dbthroughput.system.usage import private_memory, times_blocked

if TYPE_CHECKING:
    from concurrent.futures import Future

Value = TypeVar("Value")

# Shorter intervals are sent in groups: waking the parent for each would disturb the next.
_SEND_EVERY_NS = 20_000_000
_TRIES_AT_A_BATCH = 3  # the first may pay for set-up, and any may be preempted


class ReaderThread:
    """Reader 0 works on the main thread, where pyinstrument looks; each other has its own.

    A reader also opens its cursors on its thread. Some engines require that, and it keeps one
    reader's state out of another's cache lines.
    """

    driver: Driver
    schedule: Schedule

    def __init__(
        self,
        thread: int,
        workload: Workload,
        channel: Channel,
        explaining_errors: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._explaining_errors = explaining_errors  # on the thread that met the error
        self.thread, self._workload, self._channel = thread, workload, channel
        self.crc32 = self.peak_memory = 0
        self.cpu_seconds = 0.0  # of its thread, in the last round
        self.has_blocked = False
        self._executor = None
        if thread:
            from concurrent.futures import ThreadPoolExecutor

            self._executor = ThreadPoolExecutor(1, f"reader-{thread}")

    def call(self, work: Callable[[], Value]) -> Value:
        return self.submit(work).result() if self._executor else work()

    def submit(self, work: Callable[[], Value]) -> "Future[Value]":
        assert self._executor

        def explained() -> Value:
            with self._explaining_errors():
                return work()

        return self._executor.submit(explained)

    def drive(self, driver: Driver, readers: int) -> None:
        most_intervals = MAX_INTERVALS // (readers * self._workload.runs)
        self.driver, self.schedule = driver, Schedule(Loop(driver), self._workload, most_intervals)

    def restart(self, first_pass: int) -> None:
        self.driver.restart(first_pass)
        self.crc32 = 0

    def warm_up(self, seconds: float) -> None:
        Loop(self.driver).read(UNLIMITED, nanoseconds(seconds), UNLIMITED)

    def time_one_batch(self, enough: float) -> float:
        """Returns the least that a batch takes, or any time under `enough`."""
        for _ in range(_TRIES_AT_A_BATCH):
            if (seconds := self.schedule.loop.read(UNLIMITED, 1, UNLIMITED)[1] / 1e9) < enough:
                break
        return seconds

    def timed_loop(
        self, command: Read, running: Callable[[], AbstractContextManager[None]]
    ) -> None:
        cpu_before = time.thread_time()
        if command.start_at is not None:
            time.sleep(max(0, command.start_at - time.monotonic_ns()) / 1e9)
        unsent: list[Timing] = []
        blocked = times_blocked()
        timings = self.schedule.run_round(
            command.start_at, command.elapsed, command.pause_at, command.pause_after
        )
        with running():
            for timing in islice(timings, command.intervals):
                unsent.append(timing)
                if self.schedule.end - unsent[0][0] >= _SEND_EVERY_NS:
                    self._send(unsent)
                    unsent = []
        self.has_blocked |= times_blocked() > blocked
        self._send(unsent)
        self.cpu_seconds = time.thread_time() - cpu_before

    def finish(self) -> None:
        self.call(self.driver.settle)
        self._send(self.schedule.close_interval())

    def add_to_checksum(self, key: bytes, value: bytes) -> None:
        self.crc32 = zlib.crc32(value, zlib.crc32(key, self.crc32))

    def _send(self, timings: Iterable[Timing]) -> None:
        self.peak_memory = max(self.peak_memory, private_memory())
        totals = self.schedule.end, self.driver.passes(), self.driver.tally()
        self._channel.send(Timed(self.thread, list(timings), *totals, self.schedule.pass_seconds))


def all_at_once(readers: list[ReaderThread], work: Callable[[ReaderThread], None]) -> None:
    """If one fails, all stop, and its error is raised once none is still reading."""

    def guarded(reader: ReaderThread) -> None:
        try:
            work(reader)
        except BaseException:
            request_stop()
            raise

    futures = [reader.submit(partial(guarded, reader)) for reader in readers if reader.thread]
    try:
        if readers and not readers[0].thread:
            guarded(readers[0])
    finally:
        errors = [future.exception() for future in futures]
    for error in filter(None, errors):
        raise error
