"""An open file of tokens. It is mapped, as Megatron's and nanoGPT's loaders do."""

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbthroughput.backends.database import Description
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.rows.arrays import Array, ArrayTable
from dbthroughput.backends.rows.batch import POSITION_BYTES
from dbthroughput.backends.rows.columns import objects
from dbthroughput.backends.rows.table import RowDatabase
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.backends.tokens.index import BARE_OPTIONS, index_beside
from dbthroughput.storage import Content, file_at

_FIELD = "tokens"
_HEADER = struct.Struct("<9xQBQQ")  # the version, the type, the sequences and the documents
# Megatron has changed its mind about 6 and 7, which are floats and hold no tokens.
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_CHECKED_AT_ONCE = 1 << 20


class TokensDb(RowDatabase):
    def open(self) -> None:
        self._index = index_beside(self.path)
        self.data = self._index.with_suffix(".bin") if self._index else self.path
        self._left_out: list[bytes] = []
        content = self._content_of(self.data)
        self._array = (
            self._sequences(content, self._index) if self._index else self._windows(content)
        )
        kind, _ = self.choose_columns([_FIELD])
        self.tables = {DEFAULT_TABLE: _Tokens({_FIELD: self._array}, kind)}

    def names_left_out(self) -> Iterator[bytes]:
        return iter(self._left_out)

    def verify(self, tables: Sequence[str], limit: int | None) -> None:
        if isinstance(array := self._array, _Sequences):
            for first in range(0, min(limit or array.shape[0], array.shape[0]), _CHECKED_AT_ONCE):
                array.bounds(first, min(array.shape[0], first + _CHECKED_AT_ONCE + 1))

    def describe(self) -> Description:
        return Description("Megatron" if self._index else None)

    def _content_of(self, path: Path) -> Content:
        if not (file := file_at(path)):
            raise Fault(f"{path.name} is missing, or is no file")
        return file.content(self.options["readahead"] == "on", self.resources)

    def _windows(self, content: Content) -> Array:
        if not (self.options["dtype"] and self.options["length"]):
            raise Fault(
                "nothing in a bare file tells its tokens' type or a record's length, and no .idx "
                f"of Megatron's lies beside it; give both, as in {BARE_OPTIONS}"
            )
        dtype, length = np.dtype(self.options["dtype"]), int(self.options["length"])
        if len(content) % dtype.itemsize:
            raise Fault(
                f"its {len(content):,} bytes are no whole number of {dtype}: "
                "it is truncated, or of another type"
            )
        count, rest = divmod(len(content) // dtype.itemsize, length)
        if not count:
            raise Fault(f"it has only {rest:,} tokens, which is fewer than the length")
        self._left_out += [b"last-tokens"] * bool(rest)
        return _Windows(self, np.frombuffer(content, dtype, count * length).reshape(count, length))

    def _sequences(self, content: Content, path: Path) -> Array:
        if self.options["dtype"] or self.options["length"]:
            raise Fault(f"{path.name} tells its type and its sequences; leave out dtype and length")
        index = self._content_of(path)
        header = index[: _HEADER.size].ljust(_HEADER.size, b"\0")
        version, code, count, documents = _HEADER.unpack(header)
        if len(index) < _HEADER.size + 12 * count + 8 * documents:
            raise _damaged(f"{path.name} is truncated")
        if version != 1 or code not in _TYPES:
            raise Fault(
                f"{path.name} has the version {version} and the type {code}, which we do not know"
            )
        dtype = np.dtype(_TYPES[code])
        sizes = np.frombuffer(index, "<i4", count, _HEADER.size)
        starts = np.frombuffer(index, "<i8", count, _HEADER.size + 4 * count)
        expected = int(starts[-1]) + int(sizes[-1]) * dtype.itemsize if count else 0
        if len(content) != expected:
            raise _damaged(
                f"{self.data.name} has {len(content):,} bytes, but its index counts {expected:,}"
            )
        self._left_out += [b"documents"] * (documents not in (1, count + 1))
        return _Sequences(self, np.frombuffer(content, dtype), starts, sizes)


def _damaged(problem: str) -> Fault:
    return Fault(f"{problem}; restore both files from a good copy")


class _Windows(Array):
    def __init__(self, database: TokensDb, cells: NDArray[Any]) -> None:
        super().__init__(cells.shape, cells.dtype, lambda index: cells[index].copy())
        self._database, self._stride = database, cells.strides[0]

    def request(self, position: int) -> None:
        self._database.mapped(self._database.data).ask_for(position * self._stride, self._stride)


class _Sequences(Array):
    def __init__(
        self, database: TokensDb, tokens: NDArray[Any], starts: NDArray[Any], sizes: NDArray[Any]
    ) -> None:
        super().__init__(sizes.shape, np.dtype(object), self._read)
        self._database, self._tokens, self._starts, self._sizes = database, tokens, starts, sizes

    def row_bytes(self) -> int:
        return self._tokens.nbytes // max(1, self.shape[0])

    def request(self, position: int) -> None:
        size = self._sizes.item(position) * self._tokens.itemsize
        self._database.mapped(self._database.data).ask_for(self._starts.item(position), size)

    def bounds(self, first: int, end: int) -> list[int]:
        """Returns where each of these sequences starts, in tokens, and where the last ends."""
        starts, sizes = self._starts[first:end], self._sizes[first:end].astype(np.int64)
        ends = starts + sizes * self._tokens.itemsize
        is_inside = starts[0] >= 0 and ends[-1] <= self._tokens.nbytes and (first or not starts[0])
        if not is_inside or (sizes < 0).any() or (starts[1:] != ends[:-1]).any():
            raise _damaged(f"its index is damaged after sequence {first:,}")
        return [starts.item(0) // self._tokens.itemsize, *(ends // self._tokens.itemsize).tolist()]

    def touch(self, position: int) -> int:
        start = self._starts.item(position) // self._tokens.itemsize
        return self._tokens[start : start + self._sizes.item(position)].copy().nbytes

    def _read(self, index: int | slice) -> Any:
        assert isinstance(index, slice)
        first, end, _ = index.indices(self.shape[0])
        if end - first == 1:  # checking with arrays would take longer than reading
            start, size = self._starts.item(first) // self._tokens.itemsize, self._sizes.item(first)
            if 0 <= start <= start + size <= len(self._tokens):
                return objects([self._tokens[start : start + size].copy()])
        bounds = self.bounds(first, end)
        tokens, base = self._tokens[bounds[0] : bounds[-1]].copy(), bounds[0]
        return objects([tokens[x - base : y - base] for x, y in pairwise(bounds)])


class _Tokens(ArrayTable):
    def toucher(self) -> Any:
        if not isinstance(array := self.arrays[_FIELD], _Sequences):
            return super().toucher()
        touch = array.touch
        return lambda position: POSITION_BYTES + touch(position)
