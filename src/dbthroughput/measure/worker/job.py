"""The worker's side of a run: it carries out the session's commands, one method each."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from dbthroughput import __version__
from dbthroughput.backends.contract import Backend
from dbthroughput.backends.faults import Fault, describe_exception, errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import UsageError
from dbthroughput.measure.compiled import loop
from dbthroughput.measure.compiled.route import Route
from dbthroughput.measure.profilers import Profiler, start_profiler
from dbthroughput.measure.statistics import NOTABLY_CACHED
from dbthroughput.measure.worker.division import Division, find_ranges, list_keys, selection
from dbthroughput.measure.worker.opening import choose_engine, open_key_sources, open_sources
from dbthroughput.measure.worker.readers import Reader, all_at_once
from dbthroughput.measure.workload import SELECTING, Workload
from dbthroughput.notice import Notice
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.limits import memory_bytes
from dbthroughput.system.machine import describe_machine
from dbthroughput.system.process import settle_allocator, stir_heap
from dbthroughput.system.usage import (
    cpu_of_other_threads,
    fetches_are_counted,
    has_network_socket,
    sizes_on_disk,
    storage_use,
)
from dbthroughput.units import format_bytes

_OWN_CPU_SECONDS_FOR_A_READER = 0.001  # handing work to a thread takes some of this
_NOT_RELOADED = Notice(
    "cache-history",
    "It could not be evicted and loaded like the other databases, which alone can move a ratio by "
    "a sixth. Move it off tmpfs, or stop the other process that has it mapped.",
)


def serve(request: Message, channel: Channel) -> None:
    settle_allocator()
    with ExitStack() as resources:
        job = Job(request, channel, resources)
        while command := channel.receive():
            name = command.pop("do")
            with errors_about(job.path, job.explain):
                reply = getattr(job, name)(**command) or {}
            channel.send({"done": name, "phases": job.phases, **reply})
            if name == "finish":
                return


class Job:
    def __init__(self, request: Message, channel: Channel, resources: ExitStack) -> None:
        self._workload = Workload(**request["workload"])
        self.path = Path(self._workload.path)
        self.phases: dict[str, float] = {}
        self._backend = Registration(**request["backend"]).load()
        self._is_plugin = not Registration(**request["backend"]).built_in
        self._options = request["options"]
        self._key_list = request["key_list"]
        self._worker, self._workers = request["worker"], request["workers"]
        self._channel = channel
        self._resources = resources
        self._open_database = resources.enter_context(ExitStack())
        self._database: Backend | None = None
        self._readers: list[Reader] = []
        self._lanes: dict[int, list[Reader]] = {}
        self._profiler: Profiler | None = None
        self._counts = {"disk_bytes": 0, "major_faults": 0, "other_cpu": 0.0}

    def open(self) -> Message:
        # These import the engine, which must not count as time to open.
        versions = {"dbthroughput": __version__, **self._backend.versions()}
        self._engine, warnings = choose_engine(self._backend, self._workload.engine)
        for notice in warnings:
            self._channel.warn(notice)
        self._fetched_before_opening = storage_use()[0]
        with self._phase("open"):
            database = self._open()
            self._sources = open_sources(database, self._workload.table)
        loop.stop_on_sigterm()
        if self._worker == 0:
            self._read_first_record()
            self._check(database)
        return {
            "engine": self._engine,
            "machine": describe_machine(self.path) | {"versions": versions},
            "cpus": list(os.sched_getaffinity(0)),
            "size_bytes": sizes_on_disk(self._files)[0],
            "records": database.count(),
            "locked": database._is_locked(),
            "verified": database._is_verified(),
            "is_counted": fetches_are_counted(self._files),
        }

    def divide(self) -> Message:
        def progress(records: int) -> None:
            if loop.stop_requested():
                raise Fault("the worker process was stopped by SIGTERM")
            self._channel.send_progress("listed", records)

        assert self._database
        workload = self._workload
        sources = open_key_sources(self._database, workload.table)
        if workload.order == "sequential":
            with self._phase("find_ranges"):
                lanes = self._workers * workload.lanes_per_worker
                return {"found": find_ranges(sources, workload, lanes, progress)}
        with self._phase("list_keys"):
            return {"found": list_keys(sources, workload, self._key_list, progress)}

    def assign(self, found: Message | None) -> Message:
        workload, per_worker = self._workload, self._workload.lanes_per_worker
        self._division = Division(workload, self._workers * per_worker, found, self._key_list)
        for thread in range(workload.threads):
            lane = self._worker * per_worker + thread % per_worker
            if not self._division.is_empty(lane):
                self._lanes.setdefault(lane, []).append(Reader(thread, workload, self._channel))
        for lane, readers in self._lanes.items():
            track = loop.Track(readers[0].call(partial(self._route, lane)), workload.shared_cursor)
            for reader in readers:
                with self._phase("load_code") if workload.has_pipeline else nullcontext():
                    reader.call(partial(reader.follow, track, self._workers * workload.threads))
                self._readers.append(reader)
        return {"code": self._readers[0].code if self._readers else {}}

    def load_cache(self, afresh: bool) -> None:
        if (size := page_cache.data_size(self._files)) > memory_bytes():
            raise UsageError(
                f"--cache warm: {format_bytes(size)} cannot fit in "
                f"{format_bytes(memory_bytes())} of memory; use --cache as-is with --warmup"
            )
        with self._phase("load_cache"):
            if afresh:
                page_cache.unmap(self._files)
                page_cache.evict(self._files)
                if (page_cache.cached_fraction(self._files) or 0) > NOTABLY_CACHED:
                    self._channel.warn(_NOT_RELOADED)
            if page_cache.cached_fraction(self._files) != 1:
                page_cache.load(self._files)

    def warm_up(self) -> None:
        # In an order of its own, or it would fetch just the records that are timed first.
        for reader in self._readers:
            reader.schedule.loop.track.restart(first_pass=loop.UNLIMITED)
        with self._phase("warmup"):
            all_at_once(self._readers, Reader.warm_up)
        for reader in self._readers:
            reader.schedule.loop.track.restart()

    def time_one_batch(self, enough: float) -> Message:
        return {"batch_seconds": self._readers[0].time_one_batch(enough)}

    def pin(self, cpu: int) -> None:
        os.sched_setaffinity(0, {cpu})

    def reopen(self) -> None:
        """Drop the engine's own caches, and the mapped pages that would resist eviction."""
        self._open_database.close()
        self._open()
        for lane, (reader, *_) in self._lanes.items():
            reader.schedule.loop.track.switch_route(reader.call(partial(self._route, lane)))
        page_cache.unmap(self._files)

    def evict(self) -> None:
        with self._phase("evict"):
            page_cache.evict(self._files)

    def check_cache(self) -> Message:
        return {"cached_fraction": page_cache.cached_fraction(self._files)}

    def check_cache_unopened(self) -> Message:
        return {"cached_unopened": page_cache.cached_fraction(self._backend.data_files(self.path))}

    def attach_profiler(self, lifeline: int) -> None:
        assert self._workload.profiler
        assert self._workload.profile
        self._profiler = start_profiler(
            self._workload.profiler, self._workload.profile, self._resources, lifeline
        )

    def read(
        self, start_at: int | None, elapsed: int, pause_at: int | None, intervals: int | None = None
    ) -> Message:
        stir_heap()
        fetched, faults = storage_use()
        self._counts.setdefault("untimed_disk_bytes", fetched - self._fetched_before_opening)
        other_cpu = cpu_of_other_threads()
        with self._profiler.sampling() if self._profiler else nullcontext():
            all_at_once(
                self._readers,
                lambda reader: reader.timed_loop(start_at, elapsed, pause_at, intervals),
            )
        other_cpu = cpu_of_other_threads() - other_cpu
        other_cpu -= sum(reader.cpu_seconds for reader in self._readers if reader.thread)
        if other_cpu > _OWN_CPU_SECONDS_FOR_A_READER * len(self._readers):
            self._counts["other_cpu"] += other_cpu
        # A plug-in that waits, though the kernel fetched nothing, may be reading from a server.
        if self._is_plugin and not self._counts.get("remote"):
            self._counts["remote"] = (
                any(each.has_blocked for each in self._readers) or has_network_socket()
            )
        more = not all(reader.schedule.finished for reader in self._readers)
        now_fetched, now_faults = storage_use()
        self._counts["disk_bytes"] += now_fetched - fetched
        self._counts["major_faults"] += now_faults - faults
        if not more:
            self._send_profile()
        size = sum(reader.schedule.bytes for reader in self._readers)
        return {"more": more, "stopped": loop.stop_requested(), "bytes": size, **self._counts}

    def finish(self) -> Message:
        self._send_profile()
        reply: Message = {"latencies": [], "largest_latency": 0, "peak_memory": 0}
        for reader in self._readers:
            reply["crc32"] = reader.crc32
            reader.call(reader.schedule.loop.count_last_pass)
            reader.send(reader.schedule.close_interval())
            reply["peak_memory"] = max(reply["peak_memory"], reader.peak_memory)
            if histogram := reader.schedule.loop.latencies:
                reply["latencies"] += histogram.buckets()
                reply["largest_latency"] = max(reply["largest_latency"], histogram.largest)
        return reply

    def explain(self, error: Exception) -> str:
        cause = self._database._explain(error) if self._database else describe_exception(error)
        in_order = self._workload.order == "sequential" and self._workers == len(self._readers) == 1
        position = in_order and self._readers[0].schedule.loop.track.items_in_pass
        # Our own faults say where.
        return (
            f"near record {position:,}: {cause}"
            if position and not isinstance(error, Fault)
            else cause
        )

    def _open(self) -> Backend:
        database = self._backend(
            self.path,
            self._options,
            _native=self._engine == "native",
            _on_warning=self._channel.warn,
        )
        self._database = self._open_database.enter_context(database)
        self._files = self._backend.data_files(self.path)
        return database

    def _check(self, database: Backend) -> None:
        workload, tables = self._workload, database._select(self._workload.table)
        if workload.checksum and database._implements("_verify"):
            with self._phase("verify"):
                database._verify(tables, None if workload.prefix else workload.limit)
        reasons = map(database._why_keys_fetch_values, tables if workload.read == "keys" else [])
        if reason := next(filter(None, reasons), None):
            database.warn("values-fetched", f"--read keys still fetches the values: {reason}.")

    def _route(self, lane: int) -> Route:
        assert self._database
        return self._division.route(lane, open_sources(self._database, self._workload.table))

    def _read_first_record(self) -> None:
        workload = self._workload
        first = loop.Loop(loop.Track(selection(self._sources, workload)), workload.read == "keys")
        try:
            self.phases["first_record"] = first.read(1, loop.UNLIMITED, 1)[1] / 1e9
        except loop.NoRecords:
            flags = workload.flags(SELECTING)
            raise Fault(
                f"no records are selected by {flags}" if flags else "it has no records"
            ) from None

    def _send_profile(self) -> None:
        if self._profiler:
            profile, self._profiler = self._profiler.finish(), None
            self._channel.send(
                {"profile": profile.content.decode("latin-1"), "sampled": profile.sampled}
            )

    @contextmanager
    def _phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.phases[name] = self.phases.get(name, 0) + time.perf_counter() - started
