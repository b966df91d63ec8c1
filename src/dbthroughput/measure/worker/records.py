"""Opens the dataset in a worker, and gives each reader a driver over its share of the records."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path

from dbthroughput import __version__
from dbthroughput.backends.database import Database
from dbthroughput.backends.faults import Fault, describe_exception
from dbthroughput.backends.format import Format, NativeReading
from dbthroughput.backends.inspecting import Verifying
from dbthroughput.measure.compiled.loop import UNLIMITED, Loop, stop_on_sigterm, stop_requested
from dbthroughput.measure.compiled.share import ReaderShare
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.drivers.records import NoRecords, PipelineDriver, RecordDriver, Wraparound
from dbthroughput.measure.messages import Listed, Listing, Opened, Start
from dbthroughput.measure.worker.division import Division, find_ranges, list_keys, selection
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.worker.readers import ReaderThread
from dbthroughput.measure.workload import SELECTING
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Channel
from dbthroughput.system.machine import describe_machine
from dbthroughput.system.usage import fetches_are_counted, sizes_on_disk


class RecordSupply(ExitStack):
    """Closing it closes the dataset."""

    def __init__(self, start: Start, meter: Meter, channel: Channel) -> None:
        super().__init__()
        self.files: list[Path] = []
        self.code: dict[str, str] = {}  # the file of each of the user's functions
        self._start, self._meter, self._channel = start, meter, channel
        self._workload, self._dataset = start.workload, start.dataset
        self._shares = start.workers * start.workload.shares_per_worker
        self._parts: list[Database] = []
        self._wraparounds: dict[int, tuple[Wraparound, ReaderThread]] = {}  # by share

    def open(self) -> Opened:
        # These import the engine, which must not count as time to open.
        format = self._dataset.backend.load()
        versions = {"dbthroughput": __version__, **format.versions()}
        self._engine = self._choose_engine(format)
        self._dataset.databases(self._channel.warn)
        self._meter.start_counting()
        with self._meter.phase("open"):
            self._open_parts()
            self._sources = [part.source(name) for part, name in self._tables()]
        stop_on_sigterm()
        if self._start.worker == 0:
            self._read_first_record()
            self._check()
        counts = [count for part in self._parts if (count := part.count()) is not None]
        return Opened(
            engine=self._engine,
            machine=describe_machine(self._dataset.file_system()) | {"versions": versions},
            cpus=list(os.sched_getaffinity(0)),
            size_bytes=sizes_on_disk(self.files)[0],
            records=sum(counts) if len(counts) == len(self._parts) else None,
            locked=self._parts[0].locked,
            verified=all(part.verified for part in self._parts),
            fetches_are_counted=fetches_are_counted(self.files),
        )

    def list_records(self) -> Listing:
        def progress(records: int) -> None:
            if stop_requested():
                raise Fault("the worker process was stopped by SIGTERM")
            self._channel.send_progress(Listed(records))

        sources = [part.key_source(name) for part, name in self._tables()]
        if self._workload.order == "sequential":
            with self._meter.phase("find_ranges"):
                return find_ranges(sources, self._workload, self._shares, progress)
        with self._meter.phase("list_keys"):
            return list_keys(sources, self._workload, self._start.key_list, progress)

    def assign(self, listing: Listing | None) -> Iterator[ReaderThread]:
        """Gives the readers that have records to read."""
        workload, per_worker = self._workload, self._workload.shares_per_worker
        self._division = Division(workload, self._shares, listing, self._start.key_list)
        for thread in range(workload.threads):
            index = self._start.worker * per_worker + thread % per_worker
            if self._division.is_empty(index):
                continue
            reader = ReaderThread(thread, workload, self._channel)
            if index not in self._wraparounds:
                share = reader.call(partial(self._share, index))
                self._wraparounds[index] = Wraparound(share, workload.shared_cursor), reader
            with self._meter.loading_code() if workload.has_pipeline else nullcontext():
                driver = reader.call(partial(self._driver, reader, self._wraparounds[index][0]))
            reader.drive(driver, self._start.workers * workload.threads)
            yield reader

    def reopen(self) -> None:
        self.close()
        self._open_parts()
        for index, (wraparound, reader) in self._wraparounds.items():
            wraparound.switch_share(reader.call(partial(self._share, index)))

    def explain(self, error: Exception) -> str:
        cause = self._parts[0].explain(error) if self._parts else describe_exception(error)
        is_one_scan = self._workload.order == "sequential" and self._shares == 1
        # Our own faults say where.
        if is_one_scan and self._wraparounds and not isinstance(error, Fault):
            position = self._wraparounds[0][0].items_in_pass
            return f"near record {position:,}: {cause}" if position else cause
        return cause

    def _choose_engine(self, format: Format) -> str:
        if self._workload.engine == "python" or not isinstance(format, NativeReading):
            return "python"
        if (obstacle := format.native_obstacle()) is None:
            return "native"
        if self._workload.engine == "native":
            raise Fault(f"the native engine cannot run, as {obstacle}; use --engine python")
        finding = (
            f"The native engine cannot run, as {obstacle}. This rate includes the binding's cost."
        )
        remedy = "Install the binding from its wheel to time the database alone."
        self._channel.warn(Notice("native-unavailable", finding, remedy))
        return "python"

    def _open_parts(self) -> None:
        opening = self._dataset.open(self._channel.warn, native=self._engine == "native")
        self._parts, self.files = self.enter_context(opening), self._dataset.files()

    def _tables(self) -> list[tuple[Database, str]]:
        return [(part, name) for part in self._parts for name in part.select(self._workload.table)]

    def _share(self, index: int) -> ReaderShare:
        return self._division.share(index, [part.source(name) for part, name in self._tables()])

    def _driver(self, reader: ReaderThread, wraparound: Wraparound) -> Driver:
        workload = self._workload
        observe = reader.add_to_checksum if workload.checksum else None
        if not workload.has_pipeline:
            return RecordDriver(wraparound, workload.read == "keys", observe, workload.latency)
        from dbthroughput.measure.drivers.pipeline import Pipeline  # with numpy

        pipeline = Pipeline(workload, self._channel.warn)
        self.code = pipeline.code
        return PipelineDriver(pipeline, wraparound, observe, workload.latency)

    def _read_first_record(self) -> None:
        workload = self._workload
        wraparound = Wraparound(selection(self._sources, workload))
        first = Loop(RecordDriver(wraparound, workload.read == "keys", None, False))
        try:
            self._meter.phases["first_record"] = first.read(1, UNLIMITED, 1)[1] / 1e9
        except NoRecords:
            if workload.changed(SELECTING):
                raise Fault(f"no records are selected by {workload.flags(SELECTING)}") from None
            raise Fault("it has no records") from None

    def _check(self) -> None:
        workload = self._workload
        for part in self._parts if workload.checksum else ():
            if isinstance(part, Verifying):
                with self._meter.phase("verify"):
                    part.verify(
                        part.select(workload.table), None if workload.prefix else workload.limit
                    )
        for part, name in self._tables() if workload.read == "keys" else ():
            if reason := part.why_keys_fetch_values(name):
                finding = f"--read keys still fetches the values: {reason}."
                self._channel.warn(Notice("values-fetched", finding))
                return
