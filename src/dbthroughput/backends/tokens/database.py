"""An open file of tokens. It is mapped, as Megatron's and nanoGPT's loaders do."""

from __future__ import annotations  # numpy 1.21 cannot subscript a dtype

import struct
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dbthroughput.backends.database import Description
from dbthroughput.backends.faults import Fault, Question
from dbthroughput.backends.rows.arrays import ArrayBatch
from dbthroughput.backends.rows.batch import Batch
from dbthroughput.backends.rows.columns import objects
from dbthroughput.backends.rows.ranged import EqualRows, RangedTable
from dbthroughput.backends.rows.table import RowDatabase, RowTable
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.backends.tokens.index import (
    BARE_OPTIONS,
    LLMC_HEADER_BYTES,
    index_beside,
    llmc_header,
)
from dbthroughput.storage import File, Ranges, file_at

_FIELD = "tokens"
_HEADER = struct.Struct("<9xQBQQ")  # the version, the type, the sequences and the documents
# Megatron has changed its mind about 6 and 7, which are floats and hold no tokens.
_TYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2", 9: "<u4", 10: "<u8"}
_CHECKED_AT_ONCE = 1 << 20


class TokensDb(RowDatabase):
    def open(self) -> None:
        self._index, self._readahead = index_beside(self.path), self.options["readahead"] == "on"
        self._data = self._index.with_suffix(".bin") if self._index else self.path
        self._left_out: list[bytes] = []
        ranges = _file(self._data).ranges(self._readahead, self.resources)
        table = self._sequences(ranges, self._index) if self._index else self._windows(ranges)
        table.kind, table.names = self.choose_columns([_FIELD])
        self.tables = {DEFAULT_TABLE: table}

    def names_left_out(self) -> Iterator[bytes]:
        return iter(self._left_out)

    def verify(self, tables: Sequence[str], limit: int | None) -> None:
        if isinstance(table := self.tables[DEFAULT_TABLE], _Sequences):
            for first in range(0, min(limit or table.count, table.count), _CHECKED_AT_ONCE):
                table.extent(first, min(table.count, first + _CHECKED_AT_ONCE + 1))

    def describe(self) -> Description:
        return Description("Megatron" if self._index else None)

    def _windows(self, ranges: Ranges) -> RowTable:
        start, dtype = 0, self.options["dtype"]
        if header := llmc_header(self._data):
            start, (own, tokens) = LLMC_HEADER_BYTES, header
            if dtype not in ("", own):
                raise Fault(f"its header says that its tokens are {own}; leave out dtype")
            if ranges.size() != start + tokens * np.dtype(dtype := own).itemsize:
                raise Fault(f"its header counts {tokens:,} tokens, but the file has another size")
            if not self.options["length"]:
                doubt = "llm.c's header does not tell a record's length"
                raise Question(doubt, {"windows of 1,024 tokens": {"length": "1024"}})
        if not (dtype and self.options["length"]):
            raise Fault(
                "nothing in a bare file tells its tokens' type or a record's length, and no .idx "
                f"of Megatron's lies beside it; give both, as in {BARE_OPTIONS}"
            )
        kind, length = np.dtype(dtype), int(self.options["length"])
        if ranges.size() % kind.itemsize:
            raise Fault(
                f"its {ranges.size():,} bytes are no whole number of {dtype}: "
                "it is truncated, or of another type"
            )
        count, rest = divmod((ranges.size() - start) // kind.itemsize, length)
        if not count:
            raise Fault(f"it has only {rest:,} tokens, which is fewer than the length")
        self._left_out += [b"last-tokens"] * bool(rest)
        return EqualRows(self, self._data, ranges, start, (count, length), kind, "row", [_FIELD])

    def _sequences(self, ranges: Ranges, path: Path) -> RowTable:
        if self.options["dtype"] or self.options["length"]:
            raise Fault(f"{path.name} tells its type and its sequences; leave out dtype and length")
        index = _file(path).content(self._readahead, self.resources)
        header = index[: _HEADER.size].ljust(_HEADER.size, b"\0")
        version, code, count, documents = _HEADER.unpack(header)
        first = _HEADER.size
        if len(index) == first - 8 + 12 * count:  # fairseq's, which has no documents
            first, documents = first - 8, 0
        if len(index) < first + 12 * count + 8 * documents:
            raise _damaged(f"{path.name} is truncated")
        if version != 1 or code not in _TYPES:
            raise Fault(
                f"{path.name} has the version {version} and the type {code}, which we do not know"
            )
        dtype = np.dtype(_TYPES[code])
        sizes = np.frombuffer(index, "<i4", count, first)
        starts = np.frombuffer(index, "<i8", count, first + 4 * count)
        expected = int(starts[-1]) + int(sizes[-1]) * dtype.itemsize if count else 0
        if ranges.size() != expected:
            raise _damaged(
                f"{self._data.name} has {ranges.size():,} bytes, but its index counts {expected:,}"
            )
        self._left_out += [b"documents"] * (documents not in (0, 1, count + 1))
        return _Sequences(self, self._data, ranges, dtype, starts, sizes)


def _damaged(problem: str) -> Fault:
    return Fault(f"{problem}; restore both files from a good copy")


def _file(path: Path) -> File:
    if not (file := file_at(path)):
        raise Fault(f"{path.name} is missing, or is no file")
    return file


class _Sequences(RangedTable):
    def __init__(
        self,
        database: TokensDb,
        path: Path,
        ranges: Ranges,
        dtype: np.dtype[Any],
        starts: NDArray[Any],
        sizes: NDArray[Any],
    ) -> None:
        super().__init__(database, path, ranges, ranges.size() // max(1, len(sizes)))
        self.count, self._length, self._width = len(sizes), ranges.size(), dtype.itemsize
        self._dtype, self._starts, self._sizes = dtype, starts, sizes

    def extent(self, first: int, end: int) -> tuple[int, int]:
        start = self._starts.item(first)
        size = self._starts.item(end - 1) + self._sizes.item(end - 1) * self._width - start
        is_sound = 0 <= start <= start + size <= self._length and (first or not start)
        if is_sound and end > first + 1:
            sizes = self._sizes[first : end - 1].astype(np.int64) * self._width
            is_sound = (sizes >= 0).all() and (np.diff(self._starts[first:end]) == sizes).all()
        if not is_sound:
            raise _damaged(f"its index is damaged after sequence {first:,}")
        return start, size

    def batch_of(self, first: int, end: int, content: bytes) -> Batch:
        tokens, ends = np.frombuffer(content, self._dtype), self._sizes[first:end].cumsum().tolist()
        cells = objects([tokens[start:stop] for start, stop in pairwise([0, *ends])])
        return ArrayBatch(first, {_FIELD: cells}, self.kind)
