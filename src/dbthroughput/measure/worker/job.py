"""The worker's side of a run: it carries out the session's commands."""

import os
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from dbthroughput.errors import UsageError
from dbthroughput.measure import messages
from dbthroughput.measure.compiled.loop import UNLIMITED, stop_requested
from dbthroughput.measure.profilers import Profiler, start_profiler
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.worker.readers import ReaderThread, all_at_once
from dbthroughput.measure.worker.records import RecordSupply
from dbthroughput.notice import Notice
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel
from dbthroughput.system.limits import memory_bytes
from dbthroughput.system.process import settle_allocator, stir_heap
from dbthroughput.units import format_bytes

_NOT_RELOADED = Notice(
    "cache-history",
    "It could not be evicted and loaded like the others, which alone can move a ratio by a sixth.",
    "Move it off tmpfs, or stop the other process that has it mapped.",
)


def serve(request: messages.Start, channel: Channel) -> None:
    settle_allocator()
    with ExitStack() as resources:
        job = Job(request, channel, resources)
        while command := channel.receive(messages.Command):
            with job.supply.explaining_errors():
                answer = job.carry_out(command)
            channel.send(messages.Done(job.meter.phases, answer))
            if isinstance(command, messages.Finish):
                return


class Job:
    def __init__(self, start: messages.Start, channel: Channel, resources: ExitStack) -> None:
        self._workload, self._dataset = start.workload, start.dataset
        self._channel, self._resources = channel, resources
        self.meter = Meter(is_plugin=not start.dataset.backend.built_in)
        self.supply = resources.enter_context(RecordSupply(start, self.meter, channel))
        self._readers: list[ReaderThread] = []
        self._profiler: Profiler | None = None

    def carry_out(self, command: messages.Command) -> Any:
        """Returns the answer."""
        match command:
            case messages.Open():
                return self.supply.open()
            case messages.ListRecords():
                return self.supply.list_records()
            case messages.Assign(listing):
                self._readers += self.supply.assign(listing)
            case messages.LoadCache(afresh):
                with self.meter.phase("load_cache"):
                    self._load_cache(self.supply.files, afresh)
            case messages.Reopen():
                self.supply.reopen()
                page_cache.unmap(self.supply.files)
            case messages.Evict():
                with self.meter.phase("evict"):
                    page_cache.evict(self.supply.files)
            case messages.CheckCache():
                return page_cache.cached_fraction(self.supply.files or self._dataset.files())
            case messages.WarmUp():
                with self.meter.phase("warmup"):
                    self._warm_up()
            case messages.TimeOneBatch(enough):
                return self._readers[0].time_one_batch(enough)
            case messages.Pin(cpu):
                os.sched_setaffinity(0, {cpu})
            case messages.AttachProfiler(lifeline):
                self._profiler = start_profiler(self._workload, self._resources, lifeline)
            case messages.Read():
                return self._read(command)
            case messages.Finish():
                return self._finish()
        return None

    def _load_cache(self, files: list[Path], afresh: bool) -> None:
        if (size := page_cache.data_size(files)) > memory_bytes():
            raise UsageError(
                f"--cache warm: {format_bytes(size)} cannot fit in "
                f"{format_bytes(memory_bytes())} of memory; use --cache as-is with --warmup"
            )
        if afresh:
            page_cache.unmap(files)
            page_cache.evict(files)
            if (page_cache.cached_fraction(files) or 0) > page_cache.NOTABLY_CACHED:
                self._channel.warn(_NOT_RELOADED)
        if page_cache.cached_fraction(files) != 1:
            page_cache.load(files)

    def _warm_up(self) -> None:
        # In an order of its own, or it would fetch just the records that are timed first.
        for reader in self._readers:
            reader.restart(first_pass=UNLIMITED)
        all_at_once(self._readers, ReaderThread.warm_up)
        for reader in self._readers:
            reader.restart(first_pass=0)

    def _read(self, command: messages.Read) -> messages.RoundRead:
        stir_heap()
        sampling = self._profiler.sampling() if self._profiler else nullcontext()
        with self.meter.round(self._readers), sampling:
            all_at_once(self._readers, lambda reader: reader.timed_loop(command))
        has_more = not all(reader.schedule.finished for reader in self._readers)
        if not has_more:
            self._send_profile()
        return messages.RoundRead(has_more, stop_requested(), self.meter.counters)

    def _finish(self) -> messages.Finished:
        self._send_profile()
        for reader in self._readers:
            reader.finish()
        histograms = list(filter(None, (reader.driver.latencies for reader in self._readers)))
        return messages.Finished(
            crc32=self._readers[0].crc32 if self._readers else 0,
            peak_memory=max((reader.peak_memory for reader in self._readers), default=0),
            latencies=[bucket for each in histograms for bucket in each.buckets()],
            largest_latency=max((each.largest for each in histograms), default=0),
            code=self.supply.code,
        )

    def _send_profile(self) -> None:
        if self._profiler:
            profile, self._profiler = self._profiler.finish(), None
            self._channel.send(profile)
