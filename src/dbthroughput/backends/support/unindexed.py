"""A table whose file has no index of its keys."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property

from dbthroughput.backends.cursor import Cursor
from dbthroughput.backends.faults import repeated_key
from dbthroughput.backends.table import Table

_REPEATED = b""


class UnindexedTable(Table):
    """Keys may repeat and have no order. Finding the first one takes a scan of them all."""

    @abstractmethod
    def another(self) -> Table:
        """Returns a second table over the same records."""

    def locators_of(self, keys: Sequence[bytes]) -> list[bytes | None]:
        locators = [self._index.get(key) for key in keys]
        if _REPEATED in locators:
            raise repeated_key(keys[locators.index(_REPEATED)])
        return locators

    def cursor(self) -> Cursor:
        return Cursor.over(self.records)

    @cached_property
    def _index(self) -> dict[bytes, bytes]:
        index: dict[bytes, bytes] = {}
        scanning = self.another()
        for step in scanning.steps(None, False, keys_only=True):
            key = step if isinstance(step, bytes) else step[0]
            index[key] = _REPEATED if key in index else scanning.locator(key)
        return index
