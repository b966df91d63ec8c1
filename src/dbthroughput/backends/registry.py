"""The installed backends. Each is imported only when needed, so a broken one harms no other."""

import pkgutil
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.faults import describe_exception
from dbthroughput.errors import Error, UsageError

ENTRY_POINT_GROUP = "dbthroughput.backends"


class BrokenBackend(Error):
    """A registered backend cannot be loaded."""


class Inapplicable(UsageError):
    """An option is sound, but this backend lacks what it needs."""


@dataclass(frozen=True)
class Registration:
    name: str
    target: str  # "module:Class"

    @property
    def built_in(self) -> bool:
        return self.target.startswith(f"{__package__}.")

    def load(self) -> type[Backend]:
        try:
            with redirect_stdout(sys.stderr):
                backend = pkgutil.resolve_name(self.target)
        except (Exception, SystemExit) as error:
            problem = describe_exception(error)
        else:
            if isinstance(backend, type) and issubclass(backend, Backend):
                return backend
            problem = "it is not a subclass of dbthroughput.Backend"
        raise BrokenBackend(f"the backend {self.name} ({self.target}) cannot be loaded: {problem}")

    def is_usable(self) -> bool:
        """False where an extra is missing."""
        try:
            self.load().versions()
        except Exception:
            return False
        return True

    def crash_explainer(self, path: Path, options: Mapping[str, str]) -> Callable[[], str]:
        """For a worker that is about to open `path`."""
        started = time.time()
        return lambda: self.load()._explain_crash(path, options, started)

    def require_tables(self) -> None:
        if not self.load()._implements("tables"):
            raise Inapplicable(f"--table does not apply to {self.name}, which has no tables")

    def resolve_options(self, given: Mapping[str, str]) -> dict[str, str]:
        """A checked value for each of the backend's options."""
        known = self.load().known_options
        for name, value in given.items():
            if name not in known:
                raise Inapplicable(
                    f"{self.name} has no option {name!r}; it has {', '.join(known) or 'none'}"
                )
            if (choices := known[name].choices) and value not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        return {name: given.get(name, option.default) for name, option in known.items()}


def registrations() -> list[Registration]:
    """Built-in backends first, so that a plug-in can neither take their names nor their files."""
    from importlib.metadata import entry_points  # slow to import, and workers do not need it

    points = entry_points(group=ENTRY_POINT_GROUP)
    found = [Registration(point.name.lower(), point.value) for point in points]
    by_name: dict[str, Registration] = {}
    for registration in sorted(found, key=lambda each: (not each.built_in, each.name)):
        by_name.setdefault(registration.name, registration)
    return list(by_name.values())


def lookup(name: str) -> Registration:
    known = {registration.name: registration for registration in registrations()}
    if name.lower() not in known:
        raise UsageError(f"unknown database type {name!r}; the types are {', '.join(known)}")
    return known[name.lower()]
