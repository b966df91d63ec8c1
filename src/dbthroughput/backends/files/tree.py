"""Lists and writes a folder tree."""

import errno
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key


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
