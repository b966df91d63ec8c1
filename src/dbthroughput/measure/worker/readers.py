"""The reading threads of one worker."""

import time
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from dbthroughput.measure.compiled.histogram import Histogram
from dbthroughput.measure.compiled.loop import UNLIMITED, Loop, Track, request_stop
from dbthroughput.measure.worker.schedule import Schedule, Timing, nanoseconds
from dbthroughput.measure.workload import MAX_INTERVALS, Workload
from dbthroughput.system.channel import Channel
from dbthroughput.system.usage import private_memory, times_blocked

if TYPE_CHECKING:
    from concurrent.futures import Future

    from dbthroughput.measure.worker.pipeline import Pipeline

Value = TypeVar("Value")

# Shorter intervals are sent in groups: waking the parent for each would disturb the next.
_SEND_EVERY_NS = 20_000_000
_TRIES_AT_A_BATCH = 3  # the first may pay for set-up, and any may be preempted


class Reader:
    """Reader 0 works on the main thread, where pyinstrument looks; each other has its own.

    A reader also opens its cursors on its thread. Some engines require that, and it keeps one
    reader's state out of another's cache lines.
    """

    schedule: Schedule

    def __init__(self, thread: int, workload: Workload, channel: Channel) -> None:
        self.thread = thread
        self.crc32 = 0
        self.peak_memory = 0
        self.cpu_seconds = 0.0  # of its thread, in the last timed loop
        self.has_blocked = False
        self.code: dict[str, str] = {}
        self._workload = workload
        self._channel = channel
        self._pipeline: Pipeline | None = None
        self._executor = None
        if thread:
            from concurrent.futures import ThreadPoolExecutor

            self._executor = ThreadPoolExecutor(1, f"reader-{thread}")

    def call(self, work: Callable[[], Value]) -> Value:
        return self.submit(work).result() if self._executor else work()

    def submit(self, work: Callable[[], Value]) -> "Future[Value]":
        assert self._executor
        return self._executor.submit(work)

    def follow(self, track: Track, readers: int) -> None:
        workload = self._workload
        observe = self._add_to_checksum if workload.checksum else None
        if workload.has_pipeline:
            from dbthroughput.measure.worker.pipeline import Pipeline

            self._pipeline = Pipeline(workload, self._channel.warn)
            self.code = self._pipeline.code
        latencies = Histogram() if workload.latency else None
        loop = Loop(track, workload.read == "keys", observe, latencies, self._pipeline)
        self.schedule = Schedule(loop, workload, MAX_INTERVALS // (readers * workload.runs))

    def warm_up(self) -> None:
        untimed = Loop(
            self.schedule.loop.track, self._workload.read == "keys", pipeline=self._pipeline
        )
        untimed.read(UNLIMITED, nanoseconds(self._workload.warmup), UNLIMITED)
        if self._pipeline:
            self._pipeline.nanoseconds = [0, 0, 0]

    def time_one_batch(self, enough: float) -> float:
        for _ in range(_TRIES_AT_A_BATCH):
            if (seconds := self.schedule.loop.read(UNLIMITED, 1, UNLIMITED)[1] / 1e9) < enough:
                break
        return seconds

    def timed_loop(
        self, start_at: int | None, elapsed: int, pause_at: int | None, intervals: int | None
    ) -> None:
        cpu_before = time.thread_time()
        if start_at is not None:
            time.sleep(max(0, start_at - time.monotonic_ns()) / 1e9)
        unsent: list[Timing] = []
        blocked = times_blocked()
        for timing in islice(self.schedule.run_round(start_at, elapsed, pause_at), intervals):
            unsent.append(timing)
            if self.schedule.end - unsent[0][0] >= _SEND_EVERY_NS:
                self.send(unsent)
                unsent = []
        self.has_blocked |= times_blocked() > blocked
        self.send(unsent)
        self.cpu_seconds = time.thread_time() - cpu_before

    def send(self, timings: Iterable[Timing]) -> None:
        self.peak_memory = max(self.peak_memory, private_memory())
        progress = {"until": self.schedule.end, "wraps": self.schedule.loop.track.passes}
        stages = self._pipeline.nanoseconds if self._pipeline else [0, 0, 0]
        self._channel.send(
            {"thread": self.thread, "intervals": list(timings), "stages": stages, **progress}
        )

    def _add_to_checksum(self, key: bytes, value: bytes) -> None:
        self.crc32 = zlib.crc32(value, zlib.crc32(key, self.crc32))


def all_at_once(readers: list[Reader], work: Callable[[Reader], None]) -> None:
    """If one fails, all stop, and its error is raised once none is still reading."""

    def guarded(reader: Reader) -> None:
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
