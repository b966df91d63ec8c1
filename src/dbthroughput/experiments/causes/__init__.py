"""The known causes of slow reading. Each is a file here, whose name is its code.

Its docstring says what happens and what helps, and goes into the reference. One that lies in a
loader's code has `find(symptoms)`, which gives the line and advice. One that a setting cures has
`applies(evidence)` and `changes(evidence)`. None knows of budgets, pairs or formats.
"""

import pkgutil
from importlib import import_module
from types import ModuleType
from typing import Any

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.measure.options import flags_of

WORKERS = "workers"  # the family of all changes to their number
_WITHOUT_WORKERS = (
    "persistent_workers=False, prefetch_factor=None, timeout=0, multiprocessing_context=None"
)


def causes() -> dict[str, ModuleType]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): import_module(f"{__name__}.{name}") for name in names}


def changes_to(evidence: Evidence) -> list[Change]:
    """The likeliest come first. More of our workers come last: finding ranges can take long."""
    found = [
        change._replace(cause=code)
        for code, cause in causes().items()
        if hasattr(cause, "applies") and cause.applies(evidence)
        for change in cause.changes(evidence)
    ]
    found.sort(key=lambda change: ("workers" in change.settings, change.rank))
    # More workers are the fix of the first finding that asks for them.
    asking = next((each.cause for each in evidence.findings if each.fix.adds_workers), None)
    return [
        x._replace(cause=asking) if asking and x.cause == "too-few-workers" else x for x in found
    ]


def with_options(evidence: Evidence, family: str, rank: int = 0, **settings: Any) -> Change:
    label = flags_of(evidence.workload.replace(**settings), settings, always=True)
    return Change(label, settings, family, rank)


def with_backend_option(evidence: Evidence, label: str, name: str, value: str) -> Change:
    return Change(label, {"option": {**evidence.workload.option, name: value}}, name)


def with_data_loader(evidence: Evidence, family: str, rank: int = 0, **settings: object) -> Change:
    new = {name: str(value) for name, value in settings.items()}
    # The other settings are refused without workers.
    kept = {} if settings.get("num_workers") == 0 else evidence.workload.dataloader
    label = ", ".join(f"{name}={text}" for name, text in new.items())
    code = ["# Where the DataLoader is made:", f"DataLoader(..., {label})"]
    if settings.get("num_workers") == 0:
        code[0] += " without workers, PyTorch refuses any other value of the rest."
        code[1] = f"DataLoader(..., num_workers=0, {_WITHOUT_WORKERS})"
    return Change(label, {"dataloader": {**kept, **new}}, family, rank, tuple(code))


def with_workers(evidence: Evidence, count: int) -> Change:
    if not (facts := evidence.result.data_loader):
        return with_options(evidence, WORKERS, workers=count)
    if facts.persistent_workers and not count:
        return with_data_loader(evidence, WORKERS, num_workers=0, persistent_workers=False)
    return with_data_loader(evidence, WORKERS, num_workers=count)
