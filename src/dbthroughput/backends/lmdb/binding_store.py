"""An LMDB environment and one read transaction, through the Python binding."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import lmdb

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.settings import Settings
from dbthroughput.backends.lmdb.table import LmdbTable
from dbthroughput.system.locks import is_open_here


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
