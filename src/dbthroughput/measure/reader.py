"""The worker's side of a run: opens the database, reads it and sends what it measured."""

import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from dbthroughput import __version__
from dbthroughput.backends.contract import Backend
from dbthroughput.backends.faults import Fault, errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.source import PythonSource, RecordSource
from dbthroughput.measure.loop import UNLIMITED, Loop, stop_on_sigterm, stop_requested
from dbthroughput.measure.profilers import record_profile
from dbthroughput.measure.result import as_plain_data
from dbthroughput.measure.schedule import Timing, nanoseconds, timed_intervals
from dbthroughput.measure.workload import Workload
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.machine import describe_machine

# Shorter intervals are sent in groups: waking the parent for each would disturb the next.
_SEND_EVERY_NS = 20_000_000


class Checksum:
    def __init__(self) -> None:
        self.crc32 = 0

    def add(self, key: bytes, value: bytes) -> None:
        self.crc32 = zlib.crc32(value, zlib.crc32(key, self.crc32))


def read_database(request: Message, channel: Channel) -> None:
    workload = Workload(**request["workload"])
    backend = Registration(**request["backend"]).load()
    path = Path(workload.path)
    with errors_about(path):
        # These import the engine, which must not count as time to open.
        machine = describe_machine(path) | {"versions": _versions(backend)}
        engine, warnings = _choose_engine(backend, workload)
        started = time.perf_counter()
        with backend(path, request["options"], _native=engine == "native") as database:
            checksum = Checksum()
            with database._explaining_errors():
                sources = open_sources(database, workload.table, inspected=workload.checksum)
                loop = Loop(sources, checksum.add if workload.checksum else None)
                phases = {"open": time.perf_counter() - started}
            with errors_about(path, partial(_explain_with_position, database, loop)):
                stop_on_sigterm()
                phases["first_record"] = loop.read(1, UNLIMITED, UNLIMITED)[1] / 1e9
                opened = {"engine": engine, "machine": machine, **_facts_about(database)}
                warnings += database.warnings
                channel.send({"opened": opened, "warnings": as_plain_data(warnings)})
                if workload.warmup:
                    _, wall, *_ = loop.read(UNLIMITED, nanoseconds(workload.warmup), UNLIMITED)
                    phases["warmup"] = wall / 1e9
                loop.restart()
                checksum.crc32 = 0
                channel.send({"phases": phases})
                _read_timed(loop, workload, channel, warnings)
                complete = not stop_requested()
                loop.count_last_pass()
    crc32 = checksum.crc32 if workload.checksum and complete else None
    channel.send({"wraps": loop.passes, "crc32": crc32, "complete": complete})


def open_sources(database: Backend, tables: Sequence[str], inspected: bool) -> list[RecordSource]:
    names = database._select(tables)
    if database._native:
        return [database._open_native_cursor(name) for name in names]
    cursors = [database.resources.enter_context(database.open_cursor(name)) for name in names]
    return [PythonSource(cursor, fill_sink=inspected) for cursor in cursors]


def _read_timed(loop: Loop, workload: Workload, channel: Channel, warnings: list[Notice]) -> None:
    if not (workload.profile and workload.profiler):
        timed_loop(loop, workload, channel)
        return
    profile = record_profile(
        workload.profiler, workload.profile, partial(timed_loop, loop, workload, channel)
    )
    if not profile.sampled:
        message = "The run ended before the profiler took a sample. Let it run a second or more."
        warnings.append(Notice("empty-profile", message))
    channel.send(
        {"profile": profile.content.decode("latin-1"), "warnings": as_plain_data(warnings)}
    )


def timed_loop(loop: Loop, workload: Workload, channel: Channel) -> None:
    unsent: list[Timing] = []
    for timing in timed_intervals(loop, workload):
        unsent.append(timing)
        start, wall, *_ = timing
        if start + wall - unsent[0][0] >= _SEND_EVERY_NS:
            channel.send({"intervals": unsent, "wraps": loop.passes})
            unsent = []
    channel.send({"intervals": unsent, "wraps": loop.passes})


def _choose_engine(backend: type[Backend], workload: Workload) -> tuple[str, list[Notice]]:
    if workload.engine == "python" or not backend._implements("_open_native_cursor"):
        return "python", []
    obstacle = backend._why_not_native()
    if obstacle is None:
        return "native", []
    if workload.engine == "native":
        raise Fault(f"the native engine cannot run, as {obstacle}; use --engine python")
    message = (
        f"The native engine cannot run, as {obstacle}. This rate includes the binding's cost; "
        "install the binding from its wheel to time the database alone."
    )
    return "python", [Notice("native-unavailable", message)]


def _versions(backend: type[Backend]) -> dict[str, str]:
    return {"dbthroughput": __version__, **backend.versions()}


def _facts_about(database: Backend) -> Message:
    size = 0
    for file in database.data_files(database.path):
        with suppress(FileNotFoundError):  # a live owner may just have removed it
            size += file.stat().st_size
    return {"size_bytes": size, "records": database.count()}


def _explain_with_position(database: Backend, loop: Loop, error: Exception) -> str:
    cause = database._explain(error)
    if isinstance(error, Fault) or not loop.items_in_pass:  # our own faults say where
        return cause
    return f"near record {loop.items_in_pass:,}: {cause}"
