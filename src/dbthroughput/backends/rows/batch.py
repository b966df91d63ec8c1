"""Rows as a library decodes them, many at a time. Values are made only for those who look."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dbthroughput.backends.cursor import Record, key_at
from dbthroughput.backends.table import Fields

KEY, VALUE = "key", "value"
POSITION_BYTES = 8  # a row's key counts as this many

# A record's value is the whole row, or its one cell. Or the two columns are a key and a value.
ValueKind = Literal["row", "cell", "keyed"]
Sizes = tuple[int, NDArray[np.int64] | None]  # what each row has, and a running total of the rest

_ROWS_PACKED_AT_ONCE = 256


class Batch:
    """The rows of a table from `first` on. This class has only their keys."""

    def __init__(
        self, first: int, count: int, kind: ValueKind = "row", keys: Sequence[bytes] | None = None
    ) -> None:
        self.first, self.count, self.kind = first, count, kind
        self.keys = keys
        """Without them, a row's key is its position."""
        self._sizes: Sizes | None = None
        self._packed: tuple[int, Sequence[bytes]] = -1, ()
        self._unpacked: tuple[int, Sequence[Fields]] = -1, ()

    def measure(self) -> Sizes:
        """Returns the sizes of the cells."""
        return 0, None

    def rows(self, start: int, stop: int) -> Sequence[Fields]:
        raise NotImplementedError

    def cells(self, name: str | None, start: int, stop: int) -> Sequence[bytes]:
        """Returns those of a column, or of the only one, as plain bytes."""
        raise NotImplementedError

    def select(self, indices: Sequence[int]) -> "Batch":
        """They ascend. The result is for a copy, and has lost its place in the table."""
        raise NotImplementedError

    def sizes(self) -> Sizes:
        if self._sizes is None:
            fixed, running = self.measure()
            self._sizes = fixed + POSITION_BYTES, running
        return self._sizes

    def key(self, index: int) -> bytes:
        if self.keys is None and self.kind == "keyed":
            self.keys = self.cells(KEY, 0, self.count)
        return key_at(self.first + index) if self.keys is None else self.keys[index]

    def fields(self, index: int) -> Fields:
        start = index - index % _ROWS_PACKED_AT_ONCE
        if self._unpacked[0] != start:
            self._unpacked = start, self.rows(start, start + _ROWS_PACKED_AT_ONCE)
        return self._unpacked[1][index - start]

    def value(self, index: int) -> bytes:
        start = index - index % _ROWS_PACKED_AT_ONCE
        if self._packed[0] != start:
            self._packed = start, self._values(start, start + _ROWS_PACKED_AT_ONCE)
        return self._packed[1][index - start]

    def records(self) -> Iterator[Record]:
        if self.kind == "keyed":
            keys, values = (self.cells(name, 0, self.count) for name in (KEY, VALUE))
            return zip(keys, values, strict=True)
        return ((self.key(index), self.value(index)) for index in range(self.count))

    def _values(self, start: int, stop: int) -> Sequence[bytes]:
        if self.kind == "row":
            return list(map(bytes, self.rows(start, stop)))
        return self.cells(VALUE if self.kind == "keyed" else None, start, stop)
