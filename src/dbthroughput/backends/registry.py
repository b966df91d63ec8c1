"""The installed backends. Each is imported only when needed, so a broken one harms no other."""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from pathlib import Path

from msgspec import Struct

from dbthroughput.backends.faults import describe_exception
from dbthroughput.backends.format import Capability, Format, Writing
from dbthroughput.errors import Error, UsageError

ENTRY_POINT_GROUP = "dbthroughput.backends"
# Every other built-in backend gives way, since a user's plug-in for its format may be older.
_BEFORE_PLUGINS = ("files", "leveldb", "lmdb", "minidb", "protodb", "rocksdb")


class BrokenBackend(Error):
    """A registered backend cannot be loaded."""


class Inapplicable(UsageError):
    """An option is sound, but this backend lacks what it needs."""


class Registration(Struct, frozen=True):
    name: str
    target: str  # "module:Class"

    @property
    def built_in(self) -> bool:
        return self.target.startswith(f"{__package__}.")

    def load(self) -> Format:
        try:
            with redirect_stdout(sys.stderr):
                found = pkgutil.resolve_name(self.target)
            if isinstance(found, Format):
                return found
            from dbthroughput.backends.contract import Backend
            from dbthroughput.backends.plugin import adapt

            if isinstance(found, type) and issubclass(found, Backend):
                return adapt(found)
            problem = "it is not a subclass of dbthroughput.Backend"
        except (Exception, SystemExit) as error:
            problem = describe_exception(error)
        raise BrokenBackend(f"the backend {self.name} ({self.target}) cannot be loaded: {problem}")

    def is_usable(self) -> bool:
        """It is not if an extra is missing."""
        try:
            self.load().versions()
        except Exception:
            return False
        return True

    def writer(self) -> Writing:
        if not isinstance(format := self.load(), Writing):
            raise UsageError(f"the backend {self.name} cannot write databases")
        return format

    def require_tables(self) -> None:
        if Capability.TABLES not in self.load().capabilities:
            raise Inapplicable(f"--table does not apply to {self.name}, which has no tables")

    def resolve_options(self, given: Mapping[str, str]) -> dict[str, str]:
        """Returns a checked value for each of the backend's options."""
        known = self.load().options
        for name, value in given.items():
            if name not in known:
                raise Inapplicable(
                    f"{self.name} has no option {name!r}; it has {', '.join(known) or 'none'}"
                )
            if (choices := known[name].choices) and value not in choices:
                raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        return {name: given.get(name, option.default) for name, option in known.items()}


def registrations() -> Iterator[Registration]:
    """Gives the backends in the order in which they get names and files.

    A built-in one is a folder here, whose module `backend` has a `FORMAT`. Looking for plug-ins
    takes a tenth of a short command, so it waits until a caller reads that far.
    """
    folders = sorted(file.parent.name for file in Path(__file__).parent.glob("*/backend.py"))
    names = [name for name in folders if name in _BEFORE_PLUGINS]
    yield from map(_built_in, names)
    from importlib.metadata import entry_points

    for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda each: each.name.lower()):
        if (name := point.name.lower()) not in names:
            names.append(name)
            yield Registration(name, point.value)
    yield from (_built_in(name) for name in folders if name not in names)


def _built_in(name: str) -> Registration:
    return Registration(name, f"{__package__}.{name}.backend:FORMAT")


def lookup(name: str) -> Registration:
    if found := next((each for each in registrations() if each.name == name.lower()), None):
        return found
    known = ", ".join(each.name for each in registrations())
    raise UsageError(f"unknown database type {name!r}; the types are {known}")
