"""One LMDB table through the Python binding."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import repeated_key
from dbthroughput.backends.lmdb.checked_records import CheckedRecords
from dbthroughput.backends.lmdb.locators import join_duplicate, split_duplicate
from dbthroughput.backends.lmdb.pages import DUPSORT
from dbthroughput.backends.table import Getter, Table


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
