"""Data that only a user's loader reads. We know its files, and nothing of their records."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import Fault, errors_about
from dbthroughput.backends.format import Capability, Format
from dbthroughput.backends.path_patterns import expand, is_lock_file, is_pattern, is_url
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import DatabaseError


class OpaqueFormat(Format):
    capabilities = Capability(0)

    def database(self, opening: Opening) -> Database:
        raise Fault("it is in no format that we can read")

    def data_files(self, path: Path) -> Sequence[Path]:
        return sorted(_files_in(path, frozenset())) if path.is_dir() else [path]

    def explain_crash(self, path: Path, options: Mapping[str, str], started: float) -> str:
        return "the loader crashed, as it can when its data is damaged; try inspect --verify"


FORMAT = OpaqueFormat()


def opaque_dataset(name: str) -> Dataset:
    """It has every file there, since a loader may read more than a database. A URL has none."""
    backend = Registration("unknown", f"{__name__}:FORMAT")
    if is_url(name):
        return Dataset(name, (), backend, {})
    with errors_about(name):
        paths = [path for path, _ in expand(name)] if is_pattern(name) else [Path(name)]
        if not paths[0].exists():
            raise DatabaseError(name, "no such file or folder")
        parts = sorted({str(path) for path in paths if not is_lock_file(path)} or {name})
    return Dataset(name, tuple(parts), backend, {})


def _files_in(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in above or not os.access(folder, os.R_OK | os.X_OK):
        return
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            if entry.name != ".git":
                yield from _files_in(Path(entry.path), above | {real})
        elif entry.is_file() and not is_lock_file(file := Path(entry.path)):
            yield file
