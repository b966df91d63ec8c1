"""Reads an LMDB through the Python binding. Only from 3.0 on does that know the 1.0 format."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import lmdb

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, repeated_key
from dbthroughput.backends.lmdb.checked_records import CheckedRecords
from dbthroughput.backends.lmdb.opening import Settings
from dbthroughput.backends.lmdb.pages import DUPSORT, join_duplicate, split_duplicate
from dbthroughput.backends.table import Getter, Table
from dbthroughput.system.locks import is_open_here

_HAS_TWO_ENGINES = int(lmdb.__version__.partition(".")[0]) >= 3


def engine_versions() -> list[tuple[int, ...]]:
    found = {tuple(lmdb.version())}
    for major in (0, 1) if _HAS_TWO_ENGINES else ():
        with suppress(lmdb.Error):  # a build against a system library has only one
            found.add(lmdb.version(lib_version=major))
    return sorted(found)


def format_arguments(is_1_0: bool) -> dict[str, Any]:
    """Returns the arguments with which `lmdb.open` creates that format."""
    return {"lib_version": int(is_1_0)} if _HAS_TWO_ENGINES else {}


def require_format(is_1_0: bool) -> None:
    if is_1_0 and engine_versions()[-1] < (1,):
        raise Fault(
            f"it is in LMDB's 1.0 format, which needs the package lmdb 3.0 or newer; this "
            f"environment has {lmdb.__version__}"
        )


class LmdbTable(Table):
    def __init__(
        self,
        transaction: Any,
        handle: Any,
        flags: int,
        is_sorted: bool,
        table_keys: Collection[bytes],
        is_table: Callable[[bytes], bool] | None,
    ) -> None:
        """`is_table` is None for all but the main database."""
        self.is_sorted = is_sorted
        self._transaction = transaction
        self._handle = handle
        self._has_duplicates = bool(flags & DUPSORT)
        self._entries = transaction.stat(handle)["entries"]
        self._table_keys = table_keys
        self._is_table = is_table
        self._stepping: CheckedRecords | None = None
        self._keys_stepped = 0

    @property
    def share_stepped(self) -> float:
        """How much of the table `steps` has gone over, in passes."""
        stepped = self._keys_stepped + (self._stepping.seen if self._stepping else 0)
        return stepped / max(1, int(self._entries))

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterable[Record]:
        return self._iterate(start, is_key, values=True)

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterable[bytes]:
        return self._iterate(start, is_key, values=False)

    def value(self) -> bytes:
        value: bytes = self._cursor.value()
        return value

    def locator(self, key: bytes) -> bytes:
        return join_duplicate(key, self.value()) if self._has_duplicates else key

    def getter(self, keys_only: bool) -> Getter:
        cursor = self._transaction.cursor(self._handle)
        get: Getter = self._transaction.get
        if self._has_duplicates:
            return lambda locator: self._seek_duplicate(cursor, locator) and cursor.item()
        if keys_only:
            get = cursor.set_key
        elif self._is_table is None:
            get = partial(self._transaction.get, db=self._handle)
        return get

    def locators_of(self, keys: Sequence[bytes]) -> list[bytes | None]:
        # LMDB takes an empty key for an error.
        usable = [key if key and key not in self._table_keys else None for key in keys]
        return [x and self._only_duplicate(x) for x in usable] if self._has_duplicates else usable

    def _only_duplicate(self, key: bytes) -> bytes | None:
        cursor = self._transaction.cursor(self._handle)
        if not cursor.set_key(key):
            return None
        if cursor.count() > 1:
            raise repeated_key(key)
        return join_duplicate(key, cursor.value())

    def _seek_duplicate(self, cursor: Any, locator: bytes) -> bool:
        # The binding's cursor goes on pointing into these arguments, so they must stay alive.
        self._sought = split_duplicate(locator)
        return bool(cursor.set_key_dup(*self._sought))

    def _iterate(self, start: bytes | None, is_key: bool, values: bool) -> Iterable[Any]:
        self._cursor = cursor = self._transaction.cursor(self._handle)
        if start is None:
            found = True
        elif self._has_duplicates and not is_key:
            found = self._seek_duplicate(cursor, start)
        else:
            found = cursor.set_range(start)
        # After a failed seek, the binding's iterator would start over.
        items = cursor.iternext(values=values) if found else ()
        entries = self._entries if start is None else -1
        checked = CheckedRecords(items, entries, self._table_keys, self._is_table)
        if not values:
            self._keys_stepped += self._stepping.seen if self._stepping else 0
            self._stepping = checked
        return checked


class BindingStore:
    def __init__(self, settings: Settings) -> None:
        self._environment = lmdb.open(
            os.fsencode(settings.layout.path),
            subdir=settings.layout.is_folder,
            readonly=True,
            create=False,
            lock=settings.lock,
            readahead=settings.readahead,
            map_size=settings.map_size,
            max_dbs=settings.max_tables,
            mode=settings.mode,
        )
        self._transaction = self._environment.begin()
        self.snapshot = self._transaction.id()

    def table(
        self, name: bytes, flags: int, is_sorted: bool, table_keys: Collection[bytes]
    ) -> LmdbTable:
        """Returns the table `name`, or the main database less the records in `table_keys`."""
        handle = self._environment.open_db(name or None, txn=self._transaction, create=False)
        if name:
            return LmdbTable(self._transaction, handle, flags, is_sorted, (), None)
        return LmdbTable(self._transaction, handle, flags, is_sorted, table_keys, self._is_table)

    def close(self) -> None:
        self._environment.close()

    def _is_table(self, key: bytes) -> bool:
        name = key.removesuffix(b"\0")
        if not name or b"\0" in name:
            return False
        try:
            self._environment.open_db(name, txn=self._transaction, create=False)
        except (lmdb.IncompatibleError, lmdb.NotFoundError):
            return False
        return True


_stores: dict[object, BindingStore] = {}
_users: Counter[object] = Counter()


@contextmanager
def shared_store(settings: Settings) -> Iterator[BindingStore]:
    """LMDB forbids opening one file twice in a process, so readers of the same data share."""
    status = settings.layout.data_file.stat()
    identity = (status.st_dev, status.st_ino, status.st_mtime_ns, settings.lock)
    if identity not in _stores:
        # Older bindings would go ahead, and reset the lock file under the other's feet.
        lock_file = settings.layout.lock_file
        if settings.lock and lock_file.exists() and is_open_here(lock_file.stat()):
            raise Fault("it is already open in this process, which LMDB forbids; close that first")
        _stores[identity] = BindingStore(settings)
    _users[identity] += 1
    try:
        yield _stores[identity]
    finally:
        _users[identity] -= 1
        if not _users[identity]:
            del _users[identity]
            _stores.pop(identity).close()
