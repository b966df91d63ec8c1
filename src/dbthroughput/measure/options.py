"""Makes a workload of a user's options, and refuses those that cannot go together."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dbthroughput.errors import UsageError
from dbthroughput.measure import kinds
from dbthroughput.measure.workload import MAX_INTERVALS, OPTIONS, PARALLEL, Workload, flag_of

MAX_READERS = 1024  # of one command or rank
DEFAULT_INTERVAL = 0.25
DEFAULT_REPEAT = 10

_EXCLUSIVE = [("interval", "report_interval"), ("repeat", "duration", "passes")]


def make_workload(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Workload:
    """Check `options`, given as text or as Python values, and fill in the run's length."""
    values = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise UsageError(f"there is no option {name!r}; there are {', '.join(OPTIONS)}")
        try:
            if value is not None:
                values[name] = OPTIONS[name].kind.convert(value)
        except (UsageError, TypeError) as error:
            raise UsageError(f"{flag_of(name)}: {error}") from None
    for names in _EXCLUSIVE:
        if len(given := [flag_of(name) for name in names if name in values]) > 1:
            raise UsageError(f"{' and '.join(given)} contradict each other; give only one")
    workload = Workload(path=kinds.PATH.convert(path), **values)
    if workload.report_interval is None:
        workload = replace(workload, interval=workload.interval or DEFAULT_INTERVAL)
    if workload.duration is None and workload.passes is None:
        workload = replace(workload, repeat=workload.repeat or DEFAULT_REPEAT)
    check_readers(workload)
    if workload.cache == "cold" and workload.warmup:
        raise UsageError("--cache cold and --warmup contradict each other; give only one")
    return workload


def check_readers(workload: Workload, ranks: int = 1) -> None:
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
