"""Reads and writes LevelDB through plyvel. Never hand it a user's folder: it writes on open."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.leveldb.folder import WRITE_BUFFER_BYTES
from dbthroughput.backends.support.unique_keys import unique_batches
from dbthroughput.backends.table import Getter, Table

if sys.version_info >= (3, 13):
    import plyvel_next as plyvel
else:
    import plyvel

EXTENSION = sys.modules[f"{plyvel.__name__}._plyvel"]
VERSIONS = {plyvel.__name__: plyvel.__version__, "libleveldb": plyvel.__leveldb_version__}

_LEAN = {"max_open_files": 1}  # LevelDB keeps the index of each open table, and at least 64


class BindingTable(Table):
    """Holds no position, so readers can share it."""

    is_sorted = True

    def __init__(
        self,
        shadow: Path,
        verify_checksums: bool,
        lean: bool,
        cache_bytes: int,
        resources: ExitStack,
    ) -> None:
        self._verify_checksums = verify_checksums
        # Without paranoid checks, a damaged log silently loses records.
        self._database = plyvel.DB(
            os.fsencode(shadow),
            paranoid_checks=True,
            write_buffer_size=WRITE_BUFFER_BYTES,
            lru_cache_size=cache_bytes,
            **(_LEAN if lean else {}),
        )
        resources.callback(self._database.close)

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterable[Record]:
        return self._iterate(start, include_value=True)

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterable[bytes | Record]:
        return self._iterate(start, include_value=not keys_only)

    def getter(self, keys_only: bool) -> Getter:
        get: Getter = self._database.get
        return partial(self._database.get, verify_checksums=True) if self._verify_checksums else get

    def _iterate(self, start: bytes | None, include_value: bool) -> Iterable[Any]:
        iterator = self._database.iterator(
            include_value=include_value, verify_checksums=self._verify_checksums
        )
        if start is not None:
            iterator.seek(start)
        return chain(iterator, self._confirm_end(iterator))

    def _confirm_end(self, iterator: Any) -> Iterator[Record]:
        # plyvel reports an error only while the iterator stands on a record. The error is
        # sticky, so go back to one; if there is none, a raw iterator reports regardless.
        with closing(iterator):
            iterator.seek(b"")
            if next(iterator, None) is None:
                raw = self._database.raw_iterator(verify_checksums=self._verify_checksums)
                with closing(raw):
                    raw.seek_to_first()
        yield from ()


def write_database(path: Path, records: Iterable[Record]) -> None:
    with closing(plyvel.DB(os.fsencode(path), create_if_missing=True, **_LEAN)) as database:
        for batch in unique_batches(records, database.get, "LevelDB"):
            with database.write_batch() as writes:
                for key, value in batch:
                    writes.put(key, value)
        # Compacting a range that holds no key only moves the log into a table.
        beyond = _beyond_all_keys(database)
        database.compact_range(start=beyond, stop=beyond)


def compact_database(path: Path) -> None:
    with closing(plyvel.DB(os.fsencode(path), **_LEAN)) as database:
        database.compact_range(start=b"", stop=_beyond_all_keys(database))


def _beyond_all_keys(database: Any) -> bytes:
    with database.iterator(reverse=True, include_value=False) as keys:
        return bytes(next(keys, b"")) + b"\xff"
