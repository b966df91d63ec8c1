"""One table through a Python binding: all that the python engine asks of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from dbthroughput.backends.cursor import Cursor, Record

if TYPE_CHECKING:
    from dbthroughput.backends.contract import Backend

# Takes a locator. Gives the value if that is the key, else the record; None or False if it is
# missing. Where only keys are wanted, True will do.
Getter = Callable[[bytes], bytes | Record | bool | None]


class Table(ABC):
    """For one reader. Locators are explained in source.pxd."""

    is_sorted = False
    """By the bytes of the keys, so that a prefix can be sought."""

    @abstractmethod
    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterable[Record]:
        """From the locator `start` on, or from the first key that is at least `start`."""

    @abstractmethod
    def getter(self, keys_only: bool) -> Getter: ...

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterable[bytes | Record]:
        """Like `records`, but may give bare keys, so that skipped values are not copied."""
        return self.records(start, is_key)

    def value(self) -> bytes:
        """Of the last bare key from `steps`."""
        raise NotImplementedError

    def locator(self, key: bytes) -> bytes:
        """Of the last record from `steps`."""
        return key

    def ordered_cursor(self) -> Cursor:
        return Cursor.over(self.records, lambda key: self.records(key, is_key=True))


class PluginTable(Table):
    """Made of a backend's public methods."""

    def __init__(self, database: "Backend", name: str) -> None:
        self._database = database
        self._name = name
        self._cursor = database.resources.enter_context(database.open_cursor(name))

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterable[Record]:
        if start is not None:
            return self._database.records_from(self._name, start)
        self._cursor.seek_to_first()
        return self._cursor

    def getter(self, keys_only: bool) -> Getter:
        return self._database.getter(self._name)
