"""The installed backends, and which of them a path belongs to.

Each is imported only when needed, so a broken one harms no other. Detection reads files, and never
opens them with an engine.
"""

import os
import pkgutil
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

from msgspec import Struct

from dbthroughput.backends.faults import (
    describe_exception,
    errors_about,
    is_lfs_pointer,
    require_real_file,
)
from dbthroughput.backends.format import Capability, Format, Writing
from dbthroughput.errors import DatabaseError, Error, UsageError

ENTRY_POINT_GROUP = "dbthroughput.backends"
# Every other built-in backend gives way, since a user's plug-in for its format may be older.
_BEFORE_PLUGINS = ("files", "leveldb", "lmdb", "minidb", "protodb", "rocksdb")

_CHILDREN_TO_SUGGEST_FROM = 20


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


class Detector:
    """Detects many paths, and looks for plug-ins at most once. It asks `preferred` first."""

    def __init__(self, preferred: Registration | None) -> None:
        self._known = [preferred] if preferred else []
        self._unknown = registrations()

    def claimant(self, path: Path) -> Registration | None:
        if not (path.is_file() or path.is_dir()):  # a pipe would hang whoever opened it
            return None
        return next(_claimants(path, self._candidates(), []), None)

    def _candidates(self) -> Iterator[Registration]:
        yield from self._known
        for registration in self._unknown:
            self._known.append(registration)
            yield registration


def identify(path: Path, type_name: str | None) -> Registration:
    """Detects the backend, or checks that `path` is not plainly of another than the one named."""
    named = lookup(type_name) if type_name is not None else None
    with errors_about(path):
        _require_readable(path)
        doubts: list[str] = []
        if named is None:
            found = next(_claimants(path, registrations(), doubts), None)
            if found is None:
                raise DatabaseError(path, _why_unknown(path, doubts))
            return found
        if Capability.DETECT not in named.load().capabilities or any(
            _claimants(path, [named], doubts)
        ):
            return named
        if other := next(_claimants(path, registrations(), []), None):
            raise DatabaseError(
                path,
                f"this looks like {other.name}, not {named.name}; give that type, or none",
            )
        return named  # opening it will say what is wrong


def _require_readable(path: Path) -> None:
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        raise DatabaseError(path, "no such file or folder") from None
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise DatabaseError(path, "not a database: it is neither a regular file nor a folder")
    os.close(os.open(path, os.O_RDONLY))
    if stat.S_ISREG(mode):
        require_real_file(path)


def _claimants(
    path: Path, candidates: Iterable[Registration], doubts: list[str]
) -> Iterator[Registration]:
    for candidate in candidates:
        try:
            with redirect_stdout(sys.stderr):
                claims = candidate.load().detect(path)
        except DatabaseError as near_miss:
            doubts.append(near_miss.cause)
        except (Exception, SystemExit) as error:
            doubts.append(f"{candidate.name} could not check it ({describe_exception(error)})")
        else:
            if claims:
                yield candidate


def _why_unknown(path: Path, doubts: list[str]) -> str:
    candidates = list(registrations())
    if path.is_file() and path.stat().st_size == 0:
        doubts.append("the file is empty, so it has no records")
    if path.is_dir():
        for child in sorted(islice(path.iterdir(), _CHILDREN_TO_SUGGEST_FROM)):
            if "lock" in child.name.lower():
                continue  # just opening and closing it would drop any lock that this process holds
            if is_lfs_pointer(child):
                doubts.append(
                    f"{child.name} is a Git LFS pointer; fetch the data with: git lfs pull"
                )
                break
    names = ", ".join(candidate.name for candidate in candidates)
    if not doubts:
        doubts.append("if it is one, name its type with --type")
        if path.is_dir():
            doubts.append("a folder of plain files needs --type files")
    return "; ".join([f"not a database of a known type ({names})", *doubts])
