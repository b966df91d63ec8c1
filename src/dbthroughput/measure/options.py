"""Makes a workload of a user's options, and refuses those that cannot go together."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dbthroughput.errors import UsageError
from dbthroughput.measure import kinds
from dbthroughput.measure.workload import OPTIONS, Workload, flag_of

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
    if workload.cache == "cold" and workload.warmup:
        raise UsageError("--cache cold and --warmup contradict each other; give only one")
    return workload
