"""Finds the parts of a dataset in a folder or a glob, and what lies beside them."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from dbthroughput.backends.detection import Detector, identify
from dbthroughput.backends.faults import Fault, errors_about
from dbthroughput.backends.format import Capability
from dbthroughput.backends.path_patterns import MAX_PARTS, expand, is_lock_file, is_pattern
from dbthroughput.backends.registry import Registration, lookup
from dbthroughput.errors import DatabaseError

MAX_DEPTH = 8
MAX_OTHER_FILES = 5000  # and a few for each part, which may have a lock file and an index
_OTHER_FILES_FOR_A_PART = 4
_BY_GLOB = "name the parts with a quoted glob"

# What people keep beside their data. A file that is named like the parts is never one of these.
_COMPANION = re.compile(
    r"_.*|[A-Z_-]+|[A-Z]\w*file|(?i:(readme|licen[cs]e|copying|notice|changelog)\b.*"
    r"|.*\.(md|rst|txt|log|html|pdf|json|jsonl|ya?ml|toml|ini|cfg|xml|[ct]sv|py|pyc|ipynb|sh"
    r"|md5|sha\d*|crc|idx|index|np[yz]))"
)


class Found(NamedTuple):
    backend: Registration
    parts: list[Path]  # in name order
    folders: list[Path]  # that were searched
    left_out: list[Path]  # files that could be data, but are not of this type


def find_parts(name: str, type_name: str | None) -> Found:
    search = _Search(lookup(type_name) if type_name is not None else None)
    if is_pattern(name):
        with errors_about(name):
            for path, is_spelt_out in expand(name):
                search.add(path, 0, is_spelt_out)
            if not search.claimed:
                raise Fault(search.why_nothing())
            return search.finish()
    path = Path(name)
    with errors_about(name):
        if path.is_dir() and search.can_detect and not search.detector.claimant(path):
            search.look_into(path, 0)
            if search.claimed:
                return search.finish()
    return Found(identify(path, type_name), [path], [], [])


class _Search:
    def __init__(self, named: Registration | None) -> None:
        self._named, self.detector = named, Detector(named)
        self.can_detect = not named or Capability.DETECT in named.load().capabilities
        self.claimed: dict[Path, Registration] = {}
        self._others: list[Path] = []  # with the folders that hold no part
        self._folders: list[Path] = []
        self._seen: set[Path] = set()
        self._searching: set[Path] = set()

    def add(self, path: Path, depth: int, is_spelt_out: bool = False) -> None:
        if is_lock_file(path) or path.absolute() in self._seen:
            return
        self._seen.add(path.absolute())
        claimant = self.detector.claimant(path) if self.can_detect else self._named
        if claimant and (self.can_detect or not _is_companion_file(path)):
            self._claim(path, claimant)
        elif not (path.is_dir() and self.look_into(path, depth + 1)):
            # What a shell's * brings along is no more meant than in a folder.
            if is_spelt_out and not _is_companion_file(path):
                self._claim(path, identify(path, self._type_name))
            self._others.append(path)
        if len(self._others) > MAX_OTHER_FILES + _OTHER_FILES_FOR_A_PART * len(self.claimed):
            raise Fault(
                f"not a database, and it has over {MAX_OTHER_FILES:,} files of no known type; "
                f"a folder of plain files needs --type files; otherwise {_BY_GLOB}"
            )

    def look_into(self, folder: Path, depth: int) -> bool:
        """Returns whether it has parts."""
        if depth >= MAX_DEPTH:
            raise Fault(f"{folder} lies over {MAX_DEPTH - 1} folders deep; {_BY_GLOB}")
        if (real := folder.resolve()) in self._searching:  # a link leads back up
            return False
        self._searching.add(real)
        before = len(self.claimed)
        for child in sorted(folder.iterdir()):
            if not child.name.startswith(".") and child.name != "lost+found":
                self.add(child, depth)
        self._searching.remove(real)
        if has_parts := len(self.claimed) > before:
            self._folders.append(folder)
        return has_parts

    def finish(self) -> Found:
        claimed = self.claimed
        # A plug-in may claim a companion, as one for ZIP does metadata.npz.
        main = {path: kind for path, kind in claimed.items() if not _is_companion_file(path)}
        accompanying = self._accompanying(main)
        main = {path: kind for path, kind in main.items() if path not in accompanying}
        backend = self._one_type(main or claimed)
        parts = [path for path, kind in claimed.items() if kind == backend]
        looks = set(map(_look_of, parts))
        left_out = sorted(accompanying)
        for path in self._others:
            if path in claimed:
                continue
            if _seems_a_part(path, looks):
                raise DatabaseError(path, self._why_no_part(path, backend))
            if not (path.is_dir() or _COMPANION.fullmatch(path.name)):
                left_out.append(path)
        for part in parts:
            if part.is_file() and not part.stat().st_size:
                raise DatabaseError(part, self._why_no_part(part, backend))
        return Found(backend, _outermost(parts), self._folders, left_out)

    def why_nothing(self) -> str:
        if not self._others:
            return "it matches only lock files"
        return f"it matches no database, but only such as {self._others[0]}"

    @property
    def _type_name(self) -> str | None:
        return self._named.name if self._named else None

    def _claim(self, path: Path, backend: Registration) -> None:
        self.claimed[path] = backend
        if len(self.claimed) > MAX_PARTS:
            raise Fault(f"it has over {MAX_PARTS:,} parts, which is the limit")

    def _accompanying(self, claimed: dict[Path, Registration]) -> set[Path]:
        """Returns such files as the archive that the parts came in, or a table about them."""
        ranks = {kind: kind.load().companion_rank for kind in set(claimed.values())}
        if self._named and self._named in ranks:
            ranks[self._named] = 0
        lowest = min(ranks.values(), default=0)
        return {path for path, kind in claimed.items() if ranks[kind] > lowest}

    def _one_type(self, claimed: dict[Path, Registration]) -> Registration:
        examples = {kind: path for path, kind in reversed(claimed.items())}
        if len(examples) > 1:
            kinds = ", ".join(f"{path} is {kind.name}" for kind, path in examples.items())
            raise Fault(f"its parts are of mixed types: {kinds}; {_BY_GLOB}")
        ((kind, path),) = examples.items()
        return identify(path, self._type_name) if self._named else kind

    def _why_no_part(self, path: Path, backend: Registration) -> str:
        cause = f"it is no {backend.name}, or a damaged one"
        if path.is_file() and not path.stat().st_size:
            cause = "the file is empty"
        else:
            try:
                identify(path, backend.name)
            except DatabaseError as error:
                cause = error.cause
        return (
            f"it is named like the other parts, but {cause}; restore it, or move it away, "
            f"or {_BY_GLOB} (a folder of plain files needs --type files)"
        )


def _is_companion_file(path: Path) -> bool:
    return bool(_COMPANION.fullmatch(path.name)) and not path.is_dir()


def _look_of(path: Path) -> tuple[bool, str]:
    """Parts look alike in their endings. Folders without one must agree but for their numbers."""
    is_folder = path.is_dir()
    return is_folder, re.sub(r"\d+", "0", path.suffix or (path.name if is_folder else ""))


def _seems_a_part(path: Path, looks: set[tuple[bool, str]]) -> bool:
    is_folder, ending = look = _look_of(path)
    if is_folder:
        return look in looks or any((path / name).exists() for name in ("lock.mdb", "LOCK"))
    if not ending and _COMPANION.fullmatch(path.name):
        return False
    # An empty file or a broken link may stand where a folder should.
    return look in looks or (True, ending or re.sub(r"\d+", "0", path.name)) in looks


def _outermost(parts: list[Path]) -> list[Path]:
    """A recursive glob matches a database's folder, and its files too."""
    folders = set(filter(Path.is_dir, parts))
    return sorted((part for part in parts if folders.isdisjoint(part.parents)), key=os.fsencode)
