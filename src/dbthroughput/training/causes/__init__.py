"""The known causes of a starved job. Each is a file here, whose name is its code.

Its docstring says what happens and what helps, and goes into the reference. Its `find(symptoms)`
returns a `Finding` or None. It recognises what the code does, and a library's name may only choose
the wording. If the finding's fix has a trial, `explain` makes that on the real job, and withdraws
the cause if it gains nothing.
"""

import pkgutil
from importlib import import_module
from types import ModuleType

# A line's time can fit several causes, so the more exact ones are asked first. Each tier sees only
# the time that earlier ones have left unexplained. The causes that are not listed come first.
_LATER_TIERS = (
    ("oversized-decode", "repeated-work"),
    ("discarded-work",),
    ("python-lists", "storage", "straggler"),
    ("row-lookup", "wide-handoff"),
    ("per-sample-indexing",),
    ("slow-transform",),
    ("costly-handoff", "serial-loading", "too-few-workers", "too-many-workers"),
)


def causes() -> dict[str, ModuleType]:
    names = (each.name for each in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): import_module(f"{__name__}.{name}") for name in names}


def tiers() -> list[dict[str, ModuleType]]:
    """Returns the causes by their codes, in the order in which they are asked."""
    first = causes()
    later = [{code: first.pop(code) for code in tier} for tier in _LATER_TIERS]
    return [first, *later]
