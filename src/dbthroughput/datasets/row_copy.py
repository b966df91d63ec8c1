"""Copies into a format of rows. It first surveys all the records, so that it can refuse early."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, groupby, zip_longest
from pathlib import Path
from typing import Any, cast

from msgspec import Struct

from dbthroughput import notices
from dbthroughput.backends.cursor import Record, key_at
from dbthroughput.backends.database import Database, Warn
from dbthroughput.backends.faults import Fault, attribute_fault
from dbthroughput.backends.rows.arrays import ArrayBatch
from dbthroughput.backends.rows.batch import Batch
from dbthroughput.backends.rows.blocks import is_same_value
from dbthroughput.backends.rows.columns import (
    CannotHold,
    Column,
    column_of,
    conformed,
    merged,
    objects,
)
from dbthroughput.backends.rows.format import NewTable, RowWriting
from dbthroughput.backends.rows.keyed import keyed_block
from dbthroughput.backends.rows.table import TYPE_NOTE, Attributes, Row, RowTable
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.datasets.copy_plan import FORM_ATTRIBUTE, Choices, Copier, CopyPlan, Tables
from dbthroughput.datasets.jobs import Progress
from dbthroughput.datasets.samples import KEY_FIELD, Samples, codec_of

_ROWS_COMPARED_AT_ONCE = 256


class _Survey(Struct):
    """What one table of one new part will have."""

    count: int = 0
    attributes: Attributes = {}
    source: RowTable | None = None  # whose rows came last
    drops_attributes: bool = False
    habits: Mapping[str, Any] = {}
    bookkeeping: list[Record] = []


class RowCopier(Copier):
    def __init__(self, plan: CopyPlan, writer: RowWriting, choices: Choices, warn: Warn) -> None:
        self._plan, self._writer, self._choices, self._warn = plan, writer, choices, warn
        self.reading_options = dict(writer.reading_options)
        self._samples: dict[str, Samples] = {}  # by table, as the next two are
        self._columns: dict[str, dict[str, Column]] = {}
        self._schemas: dict[str, Any] = {}
        self._surveys: dict[tuple[str, str], _Survey] = {}  # by part and table
        self._has_rows = False

    def survey(self, progress: Progress) -> None:
        values = self._choices.values
        if (
            values == "fields"
            or (values is None and self._writer.unpacks_samples)
            or self._plan.has_lines
        ):
            self._learn_samples(is_required=values == "fields")
        with self._naming_remedies():
            for part, tables in self._plan.parts():
                for table, records in tables:
                    survey = self._surveys[part, table] = _Survey()
                    for block in self._blocks(table, records, survey):
                        self._take_in(table, block, survey, progress)
                    self._settle_attributes(table, survey)
                    if table and "splits" in self.reading_options:
                        self.reading_options = {**self.reading_options, "splits": "on"}

    def write(self, path: Path, part: str, tables: Tables) -> None:
        new = []
        for table, records in tables:
            if (survey := self._surveys[part, table]).count:
                facts = self._columns.get(table, {}), survey.count, survey.attributes, survey.habits
                new.append(NewTable(table, self._fitted(table, records, survey), *facts))
        with self._naming_remedies():
            self._writer.write_rows(path, new, self._choices.chunking)

    def check(self, copy: Database, part: str, table: str, records: Iterable[Record]) -> None:
        if not (survey := self._surveys[part, table]).count:
            return
        originals = map(_batch_of, self._fitted(table, records, survey))
        with copy.explaining_errors():
            copies = cast(RowTable, copy.table(table)).batches(0)
            pairs = zip_longest(
                *(chain.from_iterable(map(_contents, x)) for x in (originals, copies))
            )
            first = next((number for number, (x, y) in enumerate(pairs) if x != y), None)
        if first is not None:
            raise self.mismatch(key_at(first))
        self._check_attributes(copy, table, survey)

    def _check_attributes(self, copy: Database, table: str, survey: _Survey) -> None:
        with copy.explaining_errors():
            found = copy.attributes(table)
        for path, own in survey.attributes.items():
            # Without a group for the table, its paths start at the root.
            theirs = found.get(path, {}) | ({} if table else found.get(path.lstrip("/"), {}))
            for name, value in own.items():
                if name not in theirs or not is_same_value(value, theirs[name]):
                    raise attribute_fault(path, name, "it does not read back as it was")

    def _learn_samples(self, is_required: bool) -> None:
        if self._choices.values == "bytes":
            return
        try:
            for _, tables in self._plan.parts():
                for table, records in tables:
                    for batch in in_batches(self._without_bookkeeping(records, [])):
                        if isinstance(first := batch[0][1], Row):
                            return
                        if table not in self._samples:
                            if not (codec := codec_of(first)):
                                raise _NoSamples(
                                    "its values are no dictionaries of a kind that we unpack"
                                )
                            self._samples[table] = Samples(
                                first, codec, self._plan.has_own_keys, self._plan.has_lines
                            )
                        self._samples[table].learn(batch)
        except Fault as fault:
            if is_required:
                raise Fault(f"--values fields cannot work: {fault}") from None
            self._samples.clear()
            if not isinstance(fault, _NoSamples):
                self._warn(notices.KEPT_AS_BYTES.format(reason=fault))

    def _without_bookkeeping(
        self, records: Iterable[Record], aside: list[Record]
    ) -> Iterator[Record]:
        for record in records:
            if record[0] in self._plan.bookkeeping and not isinstance(record[1], Row):
                aside.append(record)
            else:
                yield record

    def _blocks(
        self, table: str, records: Iterable[Record], survey: _Survey | None = None
    ) -> Iterator[Any]:
        """Gives record batches or dictionaries of arrays, whichever the source has."""
        if samples := self._samples.get(table):
            own = self._without_bookkeeping(records, survey.bookkeeping if survey else [])
            yield from map(samples.record_batch, in_batches(own))
            return
        for _, run in groupby(records, lambda record: id(getattr(record[1], "stretch", None))):
            first = next(run)
            if not isinstance(row := cast(object, first[1]), Row):
                batches = in_batches(chain([first], run))  # noqa: B031
                yield from (keyed_block(batch, self._writer.takes_arrow) for batch in batches)
                continue
            keys, rows = zip(first, *run, strict=True)  # noqa: B031
            source, batch, _ = row.stretch
            if survey and source is not survey.source:
                self._take_in_source(source, survey)
            chosen: Any = batch.select([each.index for each in rows])
            if not isinstance(chosen, ArrayBatch):
                yield chosen.record_batch()
            elif batch.keys and not self._choices.renumber:
                yield {KEY_FIELD: objects(list(map(os.fsdecode, keys))), **chosen.arrays}
            else:
                yield chosen.arrays

    def _take_in_source(self, source: RowTable, survey: _Survey) -> None:
        """The rows of several parts can share one copy only if their attributes agree."""
        everything = source.attributes()
        found = self._plan.kept_attributes(everything)
        if survey.source is None:
            self._has_rows, survey.attributes = True, found
            survey.habits = source.habits if self._plan.keeps_format else {}
        for path in sorted(found.keys() | survey.attributes.keys()):
            old, new = survey.attributes.get(path, {}), found.get(path, {})
            for name in sorted(old.keys() | new.keys()):
                if not (name in old and name in new and is_same_value(old[name], new[name])):
                    reason = "the parts differ in it, and --parts merges them"
                    raise attribute_fault(path, name, reason)
        survey.drops_attributes |= sum(map(len, everything.values())) > sum(
            map(len, found.values())
        )
        survey.source = source

    def _take_in(self, table: str, block: Any, survey: _Survey, progress: Progress) -> None:
        count = _batch_of(block).count
        survey.count += count
        progress.add(count)
        if self._writer.takes_arrow and not isinstance(block, dict):
            if not self._schemas.setdefault(table, block.schema).equals(block.schema):
                if self._choices.parts:
                    raise Fault(
                        "the parts differ in their columns or types; copy them without --parts"
                    )
                self._schemas[table] = block.schema
            return
        found = {name: column_of(name, array) for name, array in _arrays_of(block).items()}
        known = self._columns.setdefault(table, found)
        if odd := sorted(known.keys() ^ found.keys()):
            raise CannotHold(f"only some of the rows have the field {odd[0]!r}")
        self._columns[table] = {name: merged(name, [x, found[name]]) for name, x in known.items()}

    def _settle_attributes(self, table: str, survey: _Survey) -> None:
        kept: Attributes = {}
        for path, own in survey.attributes.items():
            for name, value in own.items():
                if name.startswith(TYPE_NOTE) and path in survey.habits:  # the type itself is kept
                    continue
                if self._writer.holds_attributes:
                    kept.setdefault(path, {})[name] = value
                elif name != FORM_ATTRIBUTE:
                    raise attribute_fault(path, name, "its format has no attributes")
        if table in self._samples and self._writer.holds_attributes:
            kept[""] = {FORM_ATTRIBUTE: self._samples[table].form(survey.bookkeeping)}
        elif table in self._samples:
            self._plan.dropped.update(key for key, _ in survey.bookkeeping)
        survey.attributes, survey.source = kept, None

    def _fitted(self, table: str, records: Iterable[Record], survey: _Survey) -> Iterator[Any]:
        """Gives the blocks as the writer takes them."""
        columns = self._columns.get(table, {})
        for block in self._blocks(table, records):
            if columns:
                arrays = _arrays_of(block)
                block = {name: conformed(arrays[name], x) for name, x in columns.items()}
            is_remade = columns or table in self._samples or survey.drops_attributes
            if self._writer.takes_arrow and is_remade:
                from dbthroughput.backends.rows.casts import as_record_batch, with_attributes

                block = with_attributes(
                    as_record_batch(block, columns) if columns else block, survey.attributes
                )
            yield block

    @contextmanager
    def _naming_remedies(self) -> Iterator[None]:
        try:
            yield
        except CannotHold as fault:
            ways = ["choose another --to-type"]
            ways += ["leave it out with --option columns"] * self._has_rows
            ways += ["copy the values whole with --values bytes"] * bool(self._samples)
            raise Fault(f"{fault}; {', or '.join(ways)}") from None


class _NoSamples(Fault):
    pass


def _arrays_of(block: Any) -> Any:
    if isinstance(block, dict):
        return block
    from dbthroughput.backends.rows.casts import as_arrays  # arrays alone need no pyarrow

    return as_arrays(block)


def _batch_of(block: Any) -> Batch:
    if isinstance(block, dict):
        return ArrayBatch(0, block, "row")
    from dbthroughput.backends.rows.arrow import ArrowBatch

    return ArrowBatch(0, block, "row")


def _contents(batch: Batch) -> Iterator[bytes]:
    """A format may keep its fields in another order, and a lone one without its name."""
    for start in range(0, batch.count, _ROWS_COMPARED_AT_ONCE):
        rows: Sequence[Any] = batch.rows(start, start + _ROWS_COMPARED_AT_ONCE)
        for row in rows:
            yield bytes(type(row)(enumerate(row[name] for name in sorted(row))))
