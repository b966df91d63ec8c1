"""Finds the backend for a path, by reading files and never by opening them with an engine."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import redirect_stdout
from itertools import islice
from pathlib import Path

from dbthroughput.backends.faults import (
    describe_exception,
    errors_about,
    is_lfs_pointer,
    require_real_file,
)
from dbthroughput.backends.format import Capability
from dbthroughput.backends.registry import Registration, lookup, registrations
from dbthroughput.errors import DatabaseError

_CHILDREN_TO_SUGGEST_FROM = 20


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
