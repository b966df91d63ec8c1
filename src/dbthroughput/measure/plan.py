"""Matches a workload with its backend, and refuses what cannot work before anything runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dbthroughput import __version__
from dbthroughput.backends.contract import BackendOption
from dbthroughput.backends.destinations import check_destinations
from dbthroughput.backends.detection import identify
from dbthroughput.backends.registry import Inapplicable, Registration
from dbthroughput.errors import UsageError
from dbthroughput.measure.profilers import choose_profiler
from dbthroughput.measure.workload import (
    BACKEND_FLAGS,
    MAX_INTERVALS,
    OPTIONS,
    PARALLEL,
    RUN_LENGTH,
    Workload,
    flag_of,
)
from dbthroughput.system.interpreter import require_release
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
    def lanes(self) -> int:
        return self.workers * self.workload.lanes_per_worker

    @property
    def needs_listing(self) -> bool:
        return self.lanes > 1 or self.workload.order != "sequential"

    def with_options(self, **changes: Any) -> "Plan":
        """Only for options that the backend has no say in."""
        return replace(self, workload=replace(self.workload, **changes))

    def lasting(self, interval: float, repeat: int, warmup: float) -> "Plan":
        """With this run length, and this warm-up unless it has its own or starts cold."""
        own = self.workload.warmup
        length = {**dict.fromkeys(RUN_LENGTH), "interval": interval, "repeat": repeat, "runs": 1}
        return self.with_options(**length, warmup=own or warmup * (self.workload.cache != "cold"))


def make_plan(workload: Workload, team: Team, outputs: Sequence[Path] = ()) -> Plan:
    """`outputs` are files that rank 0 means to write afterwards."""
    check_readers(workload, team.size)
    profiler = choose_profiler(workload.profile, workload.profiler)
    if workload.python:
        require_release(workload.python, __version__)
    registration = identify(Path(workload.path), workload.type)
    backend = registration.load()
    if workload.table:
        registration.require_tables()
    if workload.engine == "native" and not backend._has_native():
        raise Inapplicable(f"{registration.name} has no native cursor; use --engine python")

    options = registration.resolve_options(_given_options(workload, registration))
    if team.rank == 0:
        profiles = [Path(workload.profile)] if workload.profile else []
        check_destinations([*outputs, *profiles], {Path(workload.path): registration})
    needs_python = workload.engine == "auto" and (
        profiler == "pyinstrument" or workload.has_pipeline
    )
    resolved = replace(
        workload,
        type=registration.name,
        engine="python" if needs_python else workload.engine,
        profiler=profiler,
        **_as_flags(options, backend.known_options),
    )
    plan = Plan(resolved, registration, options, team)
    if workload.order != "sequential" and not backend._can("getter"):
        raise Inapplicable(
            f"{registration.name} cannot fetch by key, which --order {workload.order} needs"
        )
    if workload.order == "sequential" and plan.needs_listing and not backend._can("records_from"):
        flags = workload.flags(PARALLEL)
        raise Inapplicable(f"{registration.name} cannot be split into ranges for {flags}")
    return plan


def check_readers(workload: Workload, ranks: int = 1) -> None:
    local = workload.workers * workload.threads
    flags = workload.flags(PARALLEL)
    if local > MAX_READERS:
        raise UsageError(f"{flags} make {local:,} readers; the limit is {MAX_READERS:,}")
    if workload.checksum and local * ranks > 1:
        raise UsageError(f"--checksum needs a single reader, so it contradicts {flags}")
    by_time = (workload.duration or 0) / (workload.interval or float("inf"))
    if (workload.repeat or by_time) * local * ranks * workload.runs > MAX_INTERVALS:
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


def _as_flags(options: Mapping[str, str], known: Mapping[str, BackendOption]) -> dict[str, Any]:
    """The workload's fields for a backend's options, such that its command repeats them."""
    flags: dict[str, Any] = dict.fromkeys(BACKEND_FLAGS)
    spelt_out = dict(options)
    for name in BACKEND_FLAGS.keys() & options.keys():
        value, usual = options[name], BACKEND_FLAGS[name]
        if value in (OPTIONS[name].kind.metavar or "on|off").split("|"):
            flags[name] = value
            # A command leaves out a flag's usual value, which a plug-in's default may not be.
            if value != usual or known[name].default == usual:
                del spelt_out[name]
    return flags | {"verify_checksums": flags["verify_checksums"] == "on", "option": spelt_out}


def _given_options(workload: Workload, registration: Registration) -> dict[str, str]:
    given = dict(workload.option)
    for name, value in _flagged(workload).items():
        if value is None:
            continue
        if name not in registration.load().known_options:
            raise Inapplicable(f"{flag_of(name)} does not apply to {registration.name}")
        if given.setdefault(name, value) != value:
            raise UsageError(f"{flag_of(name)} and --option {name} contradict each other")
    if workload.checksum and "verify_checksums" in registration.load().known_options:
        given.setdefault("verify_checksums", "on")
    return given
