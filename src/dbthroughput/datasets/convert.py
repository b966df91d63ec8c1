"""Copies a dataset into a new one of any type, and checks the copy before it appears."""

import gc
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.dataset import Dataset, check_destinations
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.format import Writing
from dbthroughput.backends.open_parts import OpenParts
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.rows.format import Chunking, RowWriting
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.datasets.copy_plan import Choices, Copier, CopyPlan, Tables
from dbthroughput.datasets.jobs import OnProgress, Progress, run_job
from dbthroughput.datasets.writing import new_dataset, place_for
from dbthroughput.errors import UsageError
from dbthroughput.notices import Notice
from dbthroughput.records import bookkeeping
from dbthroughput.system.channel import Channel, Message

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than batches hold, which have no cycles to collect


class Convert(Message):
    source: Dataset
    copy: Dataset
    choices: Choices


class Converted(Message):
    records: int
    parts: int
    seconds_copying: float
    seconds_checking: float


def convert(
    source: Dataset,
    path: Path,
    backend: Registration,
    choices: Choices,
    on_progress: OnProgress | None = None,
    waiting: Callable[[], None] = lambda: None,
) -> tuple[Converted, tuple[Notice, ...]]:
    if not (backend.writer().holds_keys or choices.renumber):
        raise UsageError(
            f"{backend.name} cannot hold keys; give --renumber to copy just the values"
        )
    _check_row_choices(backend, choices)
    if not path.exists():  # that has a better message
        check_destinations([path], [source])
    with new_dataset(path, backend) as staged:
        request = Convert(source, staged, choices)
        return run_job(copy_and_check, request, Converted, source, on_progress, waiting)


def copy_and_check(request: Convert, channel: Channel) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    backend, choices, path = request.copy.backend, request.choices, request.copy.name
    with OpenParts(request.source, channel.warn, choices.tables) as source, errors_about(path):
        backend.load().versions()  # imports the engine, or says how to install it
        if not choices.allow_incomplete:
            source.require_complete()
        started = time.perf_counter()
        _verify(source, choices)
        verifying = time.perf_counter() - started
        plan = CopyPlan(source, choices, backend)
        copier = _copier_for(plan, backend.writer(), choices, channel)
        progress, parts = Progress(channel, "Copying", plan.records), 0
        for name, tables in plan.parts():
            counted = [(table, progress.counting(in_batches(each))) for table, each in tables]
            copier.write(place_for(path, name), name, counted)
            parts += 1
        copying = time.perf_counter() - started - verifying
        # The source is read again, so that the check shares no state with the copying.
        checked = Progress(channel, "Checking", progress.records)
        for name, tables in plan.parts():
            part = Dataset.at(str(Path(path, name)), backend).with_options(copier.reading_options)
            with part.database(0, lambda notice: None, lean=True) as copy:
                for table, records in tables:
                    copier.check(copy, name, table, checked.counting(in_batches(records)))
    if plan.dropped:
        channel.warn(bookkeeping.notice_of_skipping(plan.dropped))
    seconds = time.perf_counter() - started
    channel.send(Converted(checked.records, parts, copying, seconds - copying))


def _check_row_choices(backend: Registration, choices: Choices) -> None:
    writer, chunking = backend.writer(), choices.chunking
    if not isinstance(writer, RowWriting):
        if chunking != Chunking() or choices.values:
            flags = "--chunk-rows, --compression and --values"
            raise UsageError(f"{flags} are for formats of rows, and not for {backend.name}")
    elif chunking.compression not in (None, *writer.compressions):
        known = ", ".join(writer.compressions)
        raise UsageError(f"--compression: {backend.name} has {known}, not {chunking.compression!r}")
    elif chunking.rows and not writer.small_chunk_bytes:
        raise UsageError(f"--chunk-rows does not apply to {backend.name}, which has no chunks")


def _copier_for(plan: CopyPlan, writer: Writing, choices: Choices, channel: Channel) -> Copier:
    if not isinstance(writer, RowWriting):
        return _RecordCopier(writer)
    from dbthroughput.datasets.row_copy import RowCopier  # with numpy

    copier = RowCopier(plan, writer, choices, channel.warn)
    copier.survey(Progress(channel, "Surveying", plan.records))
    return copier


def _verify(source: OpenParts, choices: Choices) -> None:
    limit = None if choices.exclude else choices.limit
    for part in source.parts:
        with source.visit(part) as database:
            database.verify(part.tables, limit)


def _records(database: Database, table: str) -> Iterator[Record]:
    with database.explaining_errors():
        # An LMDB lists no default table if only the others have records.
        if table in database.table_names():
            yield from database.table(table).records()


class _RecordCopier(Copier):
    def __init__(self, writer: Writing) -> None:
        self._writer = writer

    def write(self, path: Path, part: str, tables: Tables) -> None:
        self._writer.write(path, tables)

    def check(self, copy: Database, part: str, table: str, records: Iterable[Record]) -> None:
        """The order may differ, so records that differ in place must cancel in a sum of hashes."""
        balance, first_difference = 0, None
        for original, found in zip_longest(
            self._writer.as_read_back(records), _records(copy, table)
        ):
            if original != found:
                balance += hash(original) - hash(found)
                first_difference = first_difference or original or found
        if balance:
            assert first_difference
            raise self.mismatch(first_difference[0])
