"""What LevelDB and RocksDB share: a MANIFEST, and the need for a stand-in folder to be opened."""

import os
import re
import resource
import tempfile
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

from dbthroughput.backends.faults import Fault

Built = TypeVar("Built")

ADVICE = "restore the database from a good copy"
IN_USE = (
    "Another process has this database open. This reads it as it was at the start, "
    "and shares the storage with that process: stop it for an undisturbed number."
)

_MAX_MANIFEST_BYTES = 1 << 30
_ATTEMPTS = 50


def has_manifest(folder: Path) -> bool:
    return (folder / "CURRENT").exists() or any(folder.glob("MANIFEST-[0-9]*"))


def has_marks_of_rocksdb(folder: Path) -> bool:
    return (folder / "IDENTITY").exists() or any(folder.glob("OPTIONS-[0-9]*"))


def read_manifest(folder: Path) -> tuple[str, bytes]:
    """The name and content of the MANIFEST that CURRENT points to."""
    current = folder / "CURRENT"
    if not current.is_file():
        raise Fault("not a database of this type, or a damaged one: there is no file CURRENT in it")
    with current.open("rb") as file:
        pointer = re.fullmatch(rb"(MANIFEST-\d+)\r?\n", file.read(100))
    if not pointer:
        raise Fault(f"the file CURRENT is damaged: it names no MANIFEST; {ADVICE}")
    manifest = folder / pointer[1].decode()
    if not manifest.is_file():
        raise Fault(f"{manifest.name}, which CURRENT names, is missing; {ADVICE}")
    if manifest.stat().st_size > _MAX_MANIFEST_BYTES:
        raise Fault(f"{manifest.name} is above the limit of 1 GiB")
    return manifest.name, manifest.read_bytes()


def make_shadow(
    folder: Path, fill: Callable[[Path, str, bytes, ExitStack], Built], resources: ExitStack
) -> tuple[Path, Built]:
    """Shadow `folder` as it was at one moment, even while its owner writes.

    `fill` gets the shadow, the MANIFEST's name and content, and a stack for what it opens.
    """
    for _ in range(_ATTEMPTS):
        name, content = manifest = read_manifest(folder)
        with ExitStack() as attempt:
            shadow = Path(attempt.enter_context(tempfile.TemporaryDirectory(prefix="shadow-")))
            (shadow / "CURRENT").write_text(f"{name}\n")
            try:
                built = fill(shadow, name, content, attempt)
            except (Fault, FileNotFoundError):
                if read_manifest(folder) == manifest:
                    raise
                continue
            if read_manifest(folder) == manifest:
                resources.push(attempt.pop_all())
                return shadow, built
    raise Fault("its owner writes too fast for a consistent view; pause the writer")


def link_tables(shadow: Path, tables: Collection[Path], in_use: bool, resources: ExitStack) -> None:
    """If `in_use`, the links outlast the tables' deletion by the owner's next compaction."""
    pin = in_use and len(tables) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
    for table in tables:
        target = table.absolute()
        if pin:
            descriptor = os.open(table, os.O_RDONLY)
            resources.callback(os.close, descriptor)
            target = Path(f"/proc/self/fd/{descriptor}")
        (shadow / table.name).symlink_to(target)
