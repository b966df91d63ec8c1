"""The files backend. It has no detection, so that a broken database is never timed as files."""

import errno
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from io import FileIO
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Inspecting, Opening, Strata
from dbthroughput.backends.faults import LFS_POINTER, Fault, name_of_key, require_real_file
from dbthroughput.backends.files.prefetcher import FilesPrefetcher
from dbthroughput.backends.format import Capability, Format, Tables, Writing
from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.table import Getter, Table
from dbthroughput.notice import Notice

_FILES_IN_A_STRATUM = 8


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

    def locators_of(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Only a listed name is opened, so that no key leads out of the folder."""
        places = (bisect_left(self._keys, key) for key in keys)
        return [
            key if key in self._keys[place : place + 1] else None
            for key, place in zip(keys, places, strict=True)
        ]

    def _read(self, key: bytes) -> bytes:
        with FileIO(self._prefix + key) as file:
            content = file.readall()
        if content.startswith(LFS_POINTER):
            require_real_file(Path(os.fsdecode(self._prefix + key)))
        return content


class FilesFormat(Format, Writing):
    capabilities = Capability.FETCH | Capability.RANGES | Capability.PREFETCH

    def database(self, opening: Opening) -> Database:
        return _Folder(opening)

    def data_files(self, path: Path) -> Sequence[Path]:
        return [path / os.fsdecode(key) for key in list_tree(path)[0]]

    def write(self, path: Path, tables: Tables) -> None:
        for _, records in tables:
            write_tree(path, records)


class _Folder(Database, Inspecting):
    def open(self) -> None:
        self._keys, others = list_tree(self.path)
        if others:
            examples = f"{len(others):,}, such as {name_of_key(others[0])}"
            self.warn(
                Notice("special-files", f"Pipes, sockets and devices are left out: {examples}.")
            )

    def table(self, name: str) -> Table:
        return FilesTable(self.path, self._keys)

    def prefetcher(self, name: str) -> Prefetcher:
        return FilesPrefetcher(os.fsencode(self.path.absolute()))

    def count(self) -> int:
        return len(self._keys)

    def why_keys_fetch_values(self, name: str) -> None:
        return None

    def strata(self, table: str) -> Strata:
        return Strata.between(self._keys[::_FILES_IN_A_STRATUM])


FORMAT = FilesFormat()


def list_tree(folder: Path) -> tuple[list[bytes], list[bytes]]:
    """Returns the keys of the files in byte order, and those of pipes, sockets and devices."""
    if not folder.is_dir():
        raise Fault("not a folder of files: it is a single file")
    files: list[bytes] = []
    others: list[bytes] = []
    for key, entry in _walk(os.fsencode(folder), b"", set()):
        if not entry.is_file():
            entry.stat()  # a dangling link is a lost record, and raises
        (files if entry.is_file() else others).append(key)
    return sorted(files), others


def write_tree(folder: Path, records: Iterable[Record]) -> None:
    folder.mkdir()
    for key, value in records:
        # The folder is new and gets no links, so only the key's own parts could lead out of it.
        if b"\0" in key or {b"", b".", b".."} & set(key.split(b"/")):
            raise _cannot_hold(key, "its key is not a plain relative path")
        file = folder / os.fsdecode(key)
        try:
            if b"/" in key:
                file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                stream.write(value)
        except (FileExistsError, NotADirectoryError):
            raise _cannot_hold(
                key, "an earlier record has that name, or one of its folders'; try --renumber"
            ) from None
        except OSError as error:
            if error.errno in (errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ):
                raise _cannot_hold(key, error.strerror) from None
            raise


def _walk(
    folder: bytes, prefix: bytes, above: set[tuple[int, int]]
) -> Iterator[tuple[bytes, os.DirEntry[bytes]]]:
    """Links are followed, as a loader follows them, except back up the tree."""
    with os.scandir(folder) as listing:
        status = Path(os.fsdecode(folder)).stat()
        if (identity := (status.st_dev, status.st_ino)) in above:
            return
        for entry in listing:
            if entry.is_dir():
                yield from _walk(entry.path, prefix + entry.name + b"/", above | {identity})
            else:
                yield prefix + entry.name, entry


def _cannot_hold(key: bytes, reason: str | None) -> Fault:
    return Fault(f"a folder of files cannot hold the record {name_of_key(key)}: {reason}")
