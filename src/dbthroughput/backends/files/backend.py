"""The files backend. It has no detection, so that a broken database is never timed as files."""

import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from io import FileIO
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import is_lfs_pointer, name_of_key
from dbthroughput.backends.files.tree import list_tree, write_tree
from dbthroughput.backends.survey import Strata
from dbthroughput.backends.table import Getter, Table

_FILES_IN_A_STRATUM = 8
_FILES_TO_CHECK = 100


class FilesTable(Table):
    is_sorted = True

    def __init__(self, folder: Path, keys: Sequence[bytes]) -> None:
        self._prefix = os.fsencode(folder.absolute()) + b"/"
        self._keys = keys

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        return ((key, self._read(key)) for key in self.steps(start, is_key, keys_only=False))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[bytes]:
        for index in range(bisect_left(self._keys, start or b""), len(self._keys)):
            self._current = self._keys[index]
            yield self._current

    def value(self) -> bytes:
        return self._read(self._current)

    def getter(self, keys_only: bool) -> Getter:
        return (lambda key: os.access(self._prefix + key, os.F_OK)) if keys_only else self._read

    def _read(self, key: bytes) -> bytes:
        with FileIO(self._prefix + key) as file:
            return file.readall()


class FilesBackend(Backend):
    def open(self) -> None:
        self._keys, others = list_tree(self.path)
        if others:
            self.warn(
                "special-files",
                f"Pipes, sockets and devices are left out: {len(others):,}, such as "
                f"{name_of_key(others[0])}.",
            )
        for key in self._keys[:: len(self._keys) // _FILES_TO_CHECK + 1]:
            with suppress(OSError):  # reading it will tell
                if is_lfs_pointer(self.path / os.fsdecode(key)):
                    message = "is a Git LFS pointer, not the data. Fetch that with: git lfs pull"
                    self.warn("lfs-pointer", f"{name_of_key(key)} {message}")
                    break

    def count(self) -> int:
        return len(self._keys)

    def open_cursor(self, table: str) -> Cursor:
        return self._open_table(table).ordered_cursor()

    def _open_table(self, table: str) -> Table:
        return FilesTable(self.path, self._keys)

    def _why_keys_fetch_values(self, table: str) -> None:
        return None

    def _strata(self, table: str) -> Strata:
        return Strata.between(self._keys[::_FILES_IN_A_STRATUM])

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return [path / os.fsdecode(key) for key in list_tree(path)[0]]

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        write_tree(path, records)
