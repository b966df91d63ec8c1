"""Decides which records of a dataset go into which table and part of its copy."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, filterfalse, islice
from pathlib import Path
from typing import NamedTuple

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.inspecting import inspector_of
from dbthroughput.backends.key_patterns import KeyPatterns
from dbthroughput.backends.open_parts import OpenParts, Part
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.datasets.splitting import numbered_names, part_sizes
from dbthroughput.errors import DatabaseError, UsageError
from dbthroughput.records import bookkeeping
from dbthroughput.system.channel import Message

_FEWEST_DIGITS = 8

Tables = list[tuple[str, Iterator[Record]]]


class Choices(Message):
    tables: Sequence[str] = ()
    exclude: Sequence[str] = ()
    limit: int | None = None
    parts: int | None = None  # by default, those of the source
    renumber: bool = False


class _Piece(NamedTuple):
    """One table of one part, as far as it is copied."""

    part: Part
    table: str
    records: int | None  # where it is needed or known
    first_key: bytes | None = None
    is_cut: bool = True  # else it is read to its end, which the source then confirms


class CopyPlan:
    def __init__(self, source: OpenParts, choices: Choices, backend: Registration) -> None:
        self._source, self._choices, self._backend = source, choices, backend
        self.bookkeeping: set[bytes] = set()  # those met, where they would not stay true
        globs = list(map(os.fsencode, choices.exclude))
        self._excluded = KeyPatterns(globs) if globs else None
        self._pieces = list(self._measured_pieces())
        counts = [piece.records for piece in self._pieces]
        self.records = None if None in counts else sum(filter(None, counts))
        self._new_names = self._name_tables()
        if choices.parts and self.records and choices.parts > self.records:
            raise UsageError(f"--parts {choices.parts} is more than its {self.records:,} records")

    def parts(self) -> Iterator[tuple[str, Tables]]:
        """Gives each new part's name, which is empty for a lone one, with its tables.

        They must be drained in turn. Each call reads the source anew.
        """
        numbers = iter(range(self.records or 0))
        for name, tables in self._divided() if self._choices.parts else self._kept():
            if self._choices.renumber:
                tables = [(table, self._renumbered(each, numbers)) for table, each in tables]
            yield name, tables

    def _kept(self) -> Iterator[tuple[str, Tables]]:
        """A part of which nothing is copied is left out, since not every format can be empty."""
        by_part: dict[int, list[_Piece]] = {}
        for piece in self._pieces:
            if piece.table in self._new_names:
                by_part.setdefault(piece.part.number, []).append(piece)
        names = _kept_names(self._source.dataset.parts, self._backend.name)
        for number, pieces in by_part.items():
            if any(piece.first_key is not None for piece in pieces):
                yield names[number], [(self._new_names[x.table], self._read(x)) for x in pieces]

    def _divided(self) -> Iterator[tuple[str, Tables]]:
        """The tables are laid end to end, and cut into parts of one size."""
        left = Counter(dict.fromkeys(self._new_names, 0))
        for piece in self._pieces:
            left[piece.table] += piece.records or 0
        streams = {
            table: chain.from_iterable(
                map(self._read, [x for x in self._pieces if x.table == table])
            )
            for table in self._new_names
        }
        sizes = part_sizes(self.records or 0, self._choices.parts or 1)
        for name, room in zip(numbered_names(len(sizes), self._backend.name), sizes, strict=True):
            tables: Tables = []
            for table, stream in streams.items():
                taken = min(room, left[table])
                room, left[table] = room - taken, left[table] - taken
                # The last one drains its stream, so that the source confirms its end.
                records = islice(stream, taken) if left[table] else stream
                tables.append((self._new_names[table], records))
            yield name, tables

    def _measured_pieces(self) -> Iterator[_Piece]:
        choices, left = self._choices, self._choices.limit
        for part, table in self._source.tables:
            piece = _Piece(part, table, left)
            first = next(self._read(piece._replace(records=0 if left == 0 else 1)), None)
            with self._source.visit(part) as database:
                is_alone = len(database.table_names()) == 1
                count = part.records if is_alone else inspector_of(database).count_in(table)
            if first is None:
                count = 0
            elif self._excluded or choices.renumber or count is None:
                is_needed = choices.parts or choices.limit or choices.renumber
                count = sum(1 for _ in self._read(piece)) if is_needed else None
            if left is not None and count is not None:
                count = min(count, left)
                left -= count
            yield _Piece(part, table, count, first and first[0], is_cut=left is not None)

    def _name_tables(self) -> dict[str, str]:
        """Returns the name in the copy of each table to copy."""
        firsts: dict[str, bytes] = {}
        for piece in self._pieces:
            if piece.first_key is not None:
                firsts.setdefault(piece.table, piece.first_key)
        if not firsts:
            where = " in --table" if self._choices.tables else ""
            unless = " that --exclude leaves" if self._excluded else ""
            raise DatabaseError(self._source.dataset.name, f"it has no records{where}{unless}")
        if len(set(self._choices.tables)) != 1 and self._backend.writer().writes_tables:
            return {piece.table: piece.table for piece in self._pieces}
        first, *others = firsts
        if others:
            raise Fault(
                f"{self._backend.name} has no tables, so it cannot hold the record "
                f"{name_of_key(firsts[others[0]])} of the table {others[0]!r} beside those of "
                f"{first!r}; copy one of the {len(firsts)} with --table"
            )
        return {first: DEFAULT_TABLE}

    def _read(self, piece: _Piece) -> Iterator[Record]:
        """Errors must name the source, so this hands on whole batches from inside its visit."""
        return chain.from_iterable(self._batches(piece))

    def _batches(self, piece: _Piece) -> Iterator[list[Record]]:
        choices, excluded = self._choices, self._excluded
        with self._source.visit(piece.part) as database:
            records = database.table(piece.table).records()
            if excluded:
                records = (each for each in records if not excluded.matches(each[0]))
            if choices.renumber or choices.parts:
                records = filterfalse(self._drops_as_bookkeeping, records)
            yield from in_batches(islice(records, piece.records) if piece.is_cut else records)

    def _drops_as_bookkeeping(self, record: Record) -> bool:
        """Under a number, it would pass for a sample."""
        if record[0] not in bookkeeping.KEYS:
            return False
        self.bookkeeping.add(record[0])
        return self._choices.renumber

    def _renumbered(self, records: Iterator[Record], numbers: Iterator[int]) -> Iterator[Record]:
        digits = max(_FEWEST_DIGITS, len(str(self.records)))
        for (_, value), number in zip(records, numbers, strict=False):
            yield b"%0*d" % (digits, number), value


def _kept_names(paths: Sequence[str], ending: str) -> list[str]:
    """They get the new ending, or numbers if that would change their order."""
    if len(paths) == 1:
        return [""]
    absolute = [os.path.abspath(path) for path in paths]  # noqa: PTH100
    common = os.path.commonpath(absolute)
    names = []
    for path in (Path(each).relative_to(common) for each in absolute):
        stem = path.with_suffix("") if path.suffix[1:].isalpha() else path
        names.append(f"{stem}.{ending}")
    is_hidden = any(part.startswith(".") for name in names for part in Path(name).parts)
    in_order = names == sorted(set(names), key=os.fsencode)
    return names if in_order and not is_hidden else numbered_names(len(paths), ending)
