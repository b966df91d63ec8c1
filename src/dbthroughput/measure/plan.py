"""Matches a workload with its backend, and refuses what cannot work before anything runs."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from dbthroughput.backends.detection import identify
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import UsageError
from dbthroughput.measure.profilers import choose_profiler
from dbthroughput.measure.workload import MAX_INTERVALS, PARALLEL, Workload, flag_of
from dbthroughput.system.atomic import require_writable
from dbthroughput.system.team import Team

MAX_READERS = 1024  # of one command or rank


@dataclass(frozen=True)
class Plan:
    workload: Workload  # resolved, but for an engine of "auto": only the worker can tell
    backend: Registration
    backend_options: Mapping[str, str]
    team: Team

    @property
    def workers(self) -> int:
        return self.team.size * self.workload.workers

    @property
    def readers(self) -> int:
        return self.workers * self.workload.threads

    @property
    def needs_listing(self) -> bool:
        lanes = self.workers * self.workload.lanes_per_worker
        return lanes > 1 or self.workload.order != "sequential"


def make_plan(workload: Workload, team: Team, outputs: Iterable[Path] = ()) -> Plan:
    """`outputs` are files that rank 0 means to write afterwards."""
    _check_readers(workload, team.size)
    profiler = choose_profiler(workload.profile, workload.profiler)
    registration = identify(Path(workload.path), workload.type)
    backend = registration.load()
    if workload.table and not backend._implements("tables"):
        raise UsageError(f"--table does not apply to {registration.name}, which has no tables")
    if workload.engine == "native" and not backend._implements("_open_native_cursor"):
        raise UsageError(f"{registration.name} has no native cursor; use --engine python")

    options = registration.resolve_options(_given_options(workload, registration))
    if team.rank == 0:
        _check_destinations(workload, registration, outputs)
    needs_python = workload.engine == "auto" and profiler == "pyinstrument"
    resolved = replace(
        workload,
        type=registration.name,
        engine="python" if needs_python else workload.engine,
        profiler=profiler,
        lock=options.get("lock"),
        readahead=options.get("readahead"),
        verify_checksums=options.get("verify_checksums") == "on",
        option={name: value for name, value in options.items() if name not in _flagged(workload)},
    )
    plan = Plan(resolved, registration, options, team)
    if workload.order != "sequential" and not backend._can("getter"):
        raise UsageError(
            f"{registration.name} cannot fetch by key, which --order {workload.order} needs"
        )
    if workload.order == "sequential" and plan.needs_listing and not backend._can("records_from"):
        flags = workload.flags(PARALLEL)
        raise UsageError(f"{registration.name} cannot be split into ranges for {flags}")
    return plan


def _check_readers(workload: Workload, ranks: int) -> None:
    local = workload.workers * workload.threads
    flags = workload.flags(PARALLEL)
    if local > MAX_READERS:
        raise UsageError(f"{flags} make {local:,} readers; the limit is {MAX_READERS:,}")
    if workload.checksum and local * ranks > 1:
        raise UsageError(f"--checksum needs a single reader, so it contradicts {flags}")
    by_time = (workload.duration or 0) / (workload.interval or float("inf"))
    if (workload.repeat or by_time) * local * ranks > MAX_INTERVALS:
        raise UsageError(
            f"a run has at most {MAX_INTERVALS:,} intervals; make them fewer and longer"
        )


def _flagged(workload: Workload) -> dict[str, str | None]:
    """The backend options that have flags of their own, and what those flags say."""
    return {
        "lock": workload.lock,
        "readahead": workload.readahead,
        "verify_checksums": "on" if workload.verify_checksums else None,
    }


def _given_options(workload: Workload, registration: Registration) -> dict[str, str]:
    given = dict(workload.option)
    for name, value in _flagged(workload).items():
        if value is None:
            continue
        if name not in registration.load().known_options:
            raise UsageError(f"{flag_of(name)} does not apply to {registration.name}")
        if given.setdefault(name, value) != value:
            raise UsageError(f"{flag_of(name)} and --option {name} contradict each other")
    return given


def _check_destinations(
    workload: Workload, registration: Registration, outputs: Iterable[Path]
) -> None:
    destinations = [*outputs, *([Path(workload.profile)] if workload.profile else [])]
    if not destinations:
        return
    path, backend = Path(workload.path), registration.load()
    with errors_about(path):
        parts = [path, *backend._footprint(path), *backend.data_files(path)]
    protected = {_identity(part) for part in parts}
    taken = set()
    for destination in destinations:
        real = Path(os.path.realpath(destination))
        # A link inside the database counts too, wherever it points.
        link_folder = Path(os.path.realpath(destination.parent))
        around = [real, *real.parents, link_folder, *link_folder.parents]
        if protected.intersection(map(_identity, around)):
            raise UsageError(f"{destination} is part of the database {path}; write it elsewhere")
        if real in taken:
            raise UsageError(f"{destination} is named for two outputs")
        taken.add(real)
        require_writable(destination)


def _identity(path: Path) -> object:
    """The same for all names of a file, bind mounts and hard links included."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
