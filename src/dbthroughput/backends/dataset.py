"""The files that a run reads, and the dataset that they are if we know their format."""

import os
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, filterfalse
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from dbthroughput import notices
from dbthroughput.backends.database import Database, Opening, Warn
from dbthroughput.backends.faults import allocation_limit, errors_about
from dbthroughput.backends.format import Capability, NativeReading
from dbthroughput.backends.path_patterns import expand, is_lock_file, is_pattern, is_url
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.notices import Notice
from dbthroughput.storage import walk
from dbthroughput.system.atomic import require_writable
from dbthroughput.system.channel import WorkerDied
from dbthroughput.system.machine import file_system_of, memory_limit
from dbthroughput.units import format_bytes, some_of


class Files(Struct, frozen=True, tag=True):
    """Whatever lies at some paths, which is all that cache control needs to know.

    It holds nothing open, so a command can plan with it and send it to a worker.
    """

    name: str  # as the user gave it
    parts: tuple[str, ...]  # the paths, in reading order; a URL has none

    @property
    def identity(self) -> tuple[str, ...]:
        """It is the same however the paths are spelt."""
        return tuple(map(os.path.realpath, self.parts))

    def files(self) -> list[Path]:
        with errors_about(self.name):
            return [file for part in self.parts for file in self._files_of(Path(part))]

    def footprint(self) -> list[Path]:
        """Returns every file and folder that no output may replace or be written into."""
        return [*map(Path, self.parts), *self.files()]

    def file_system(self) -> str | None:
        return file_system_of(Path(self.parts[0])) if self.parts else None

    @contextmanager
    def explaining_deaths(self, started: float | None = None) -> Iterator[None]:
        """Goes around the wait for a worker, which began to read at `started` or does so now."""
        started = started or time.time()
        try:
            yield
        except WorkerDied as death:
            cause, number = str(death), 0 if len(self.parts) == 1 else death.part
            path = self.name if number is None else self.parts[number]
            if death.killed:
                if limit := memory_limit():
                    cause += (
                        f", as happens at the container's limit of {format_bytes(limit)} of memory"
                    )
            elif shortage := allocation_limit():
                # An engine that cannot allocate aborts, just as it does on damage.
                cause += f": {shortage}"
            elif death.crashed and number is not None:
                with errors_about(path):
                    cause += f": {self._explain_crash(Path(path), started)}"
            raise DatabaseError(path, cause) from None

    def _files_of(self, part: Path) -> Sequence[Path]:
        def enters(folder: os.DirEntry[bytes]) -> bool:
            return folder.name != b".git" and os.access(folder, os.R_OK | os.X_OK)

        if not part.is_dir():
            return [part]
        paths = (Path(os.fsdecode(x.path)) for x in walk(os.fsencode(part), enters) if x.is_file())
        return sorted(filterfalse(is_lock_file, paths))

    def _explain_crash(self, part: Path, started: float) -> str:
        return "the loader crashed, as it can when its data is damaged; try inspect --verify"


def files_at(name: str) -> Files:
    """Takes everything there, since a loader may read more than a database."""
    if is_url(name):
        return Files(name, ())
    with errors_about(name):
        paths = [path for path, _ in expand(name)] if is_pattern(name) else [Path(name)]
        if not paths[0].exists():
            raise DatabaseError(name, "no such file or folder")
        return Files(name, tuple(sorted(set(map(str, filterfalse(is_lock_file, paths))) or {name})))


class Dataset(Files, frozen=True):
    """Files whose parts are databases of one format. Other code takes no path apart itself."""

    backend: Registration
    options: Mapping[str, str]
    folders: tuple[str, ...] = ()  # in which the parts were found
    left_out: tuple[str, ...] = ()  # files beside the parts that could be data
    is_stream: bool = False  # some part reads only from its start
    root: str = ""  # the names below it are the dataset's own
    missing: tuple[str, ...] = ()  # what those names show to be missing, or the first few
    missing_parts: int = 0

    @classmethod
    def at(cls, path: str, backend: Registration) -> "Dataset":
        return cls(path, (path,), backend, backend.resolve_options({}))

    @classmethod
    def find(cls, name: str, type_name: str | None = None) -> "Dataset":
        """`name` is a database, a folder of them, or a pattern."""
        from dbthroughput.backends.part_search import find_parts  # workers need not import it

        found = find_parts(name, type_name)
        with errors_about(name):
            is_stream = any(map(found.backend.load().is_stream, found.parts))
        return cls(
            name,
            tuple(map(str, found.parts)),
            found.backend,
            found.backend.resolve_options({}),
            folders=tuple(map(str, found.folders)),
            left_out=tuple(map(str, found.left_out)),
            is_stream=is_stream,
            root=str(found.root),
            missing=tuple(found.missing),
            missing_parts=found.missing_parts,
        )

    @classmethod
    def find_if_any(cls, name: str, type_name: str | None = None) -> "Dataset | None":
        try:
            return cls.find(name, type_name)
        except Error:
            return None

    def with_options(self, given: Mapping[str, str]) -> "Dataset":
        options = self.backend.resolve_options(given)
        names = [Path(os.path.relpath(part, self.root or part)) for part in self.parts]
        return replace(self, options=self.backend.load().settle(names, options))

    @property
    def capabilities(self) -> Capability:
        """They are its format's, less what a stream cannot do."""
        seeking = Capability.FETCH | Capability.RANGES | Capability.PREFETCH
        of_format = self.backend.load().capabilities
        return of_format & ~seeking if self.is_stream else of_format

    def split(self) -> "list[Dataset]":
        """Returns each part as a dataset of its own."""
        return [
            Dataset(x, (x,), self.backend, self.options, is_stream=self.is_stream)
            for x in self.parts
        ]

    def footprint(self) -> list[Path]:
        with errors_about(self.name):
            others = map(self.backend.load().footprint, map(Path, self.parts))
            return [*super().footprint(), *map(Path, self.folders), *chain(*others)]

    def warnings(self) -> Iterator[Notice]:
        """Tells of the files that were left out, and of the parts that are missing."""
        if self.left_out:
            yield notices.SKIPPED_FILES.format(names=some_of(self.left_out))
        if self.missing:
            yield notices.MISSING_PARTS.format(signs=some_of(self.missing))

    def database(self, part: int, warn: Warn, native: bool = False, **opening: bool) -> Database:
        """Imports the engine, and returns that part, which is not open yet."""
        format = self.backend.load()
        make = format.database
        if native and isinstance(format, NativeReading):
            make = format.native_database
        own = Opening(Path(self.parts[part]), self.options, warn, is_alone=len(self.parts) == 1)
        with errors_about(self.parts[part]):
            return make(own._replace(named_as=self.named_as(), **opening))  # type: ignore[arg-type]

    def named_as(self) -> list[str]:
        """Returns the path and the flags with which a command gets this dataset."""
        known, words = self.backend.load().options, [self.name, "--type", self.backend.name]
        for name, value in self.options.items():
            words += ["--option", f"{name}={value}"] * (value != known[name].default)
        return words

    def _files_of(self, part: Path) -> Sequence[Path]:
        return self.backend.load().data_files(part)

    def _explain_crash(self, part: Path, started: float) -> str:
        return self.backend.load().explain_crash(part, self.options, started)


def check_destinations(destinations: Sequence[Path], inputs: Iterable[Files | Path]) -> None:
    """`inputs` are the datasets and the other files that the command reads."""
    if not destinations:
        return
    owners: dict[object, str] = {}
    for each in inputs:
        if isinstance(each, Files):
            owners |= dict.fromkeys(map(_identity, each.footprint()), f"the database {each.name}")
        else:
            owners[_identity(each)] = f"the input {each}"
    taken = set()
    for destination in destinations:
        real = Path(os.path.realpath(destination))
        # A link inside the database counts too, wherever it points.
        link_folder = Path(os.path.realpath(destination.parent))
        for place in [real, *real.parents, link_folder, *link_folder.parents]:
            if (identity := _identity(place)) in owners:
                raise UsageError(f"{destination} is part of {owners[identity]}; write it elsewhere")
        if real in taken:
            raise UsageError(f"{destination} is named for two outputs")
        taken.add(real)
        require_writable(destination)


def _identity(path: Path) -> object:
    """It is the same for all names of a file, bind mounts and hard links included."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
