"""The known causes of slow reading. Each is a file here, whose name is its code.

Its docstring says what happens and what helps, and goes into the reference. Its
`changes(evidence)` yields what to try, or nothing if the cause is not there. It knows nothing of
budgets, pairs or formats. The causes of a starved job are in `training/causes`.
"""

import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.measure.options import flags_of

WORKERS = "workers"  # the family of all changes to their number


def causes() -> dict[str, ModuleType]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): import_module(f"{__name__}.{name}") for name in names}


def changes_to(evidence: Evidence) -> list[Change]:
    """Returns the changes to try. More workers come last, since finding ranges is slow."""
    found = [
        change._replace(cause=code)
        for code, cause in causes().items()
        for change in cause.changes(evidence)
    ]
    return sorted(found, key=lambda change: ("workers" in change.settings, change.rank))


def with_options(evidence: Evidence, family: str, rank: int = 0, **settings: Any) -> Change:
    label = flags_of(evidence.workload.replace(**settings), settings, always=True)
    return Change(label, settings, family, rank)


def with_backend_option(evidence: Evidence, label: str, name: str, value: str) -> Change:
    return Change(label, {"option": {**evidence.workload.option, name: value}}, name)
