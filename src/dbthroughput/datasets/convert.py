"""Copies a dataset into a new one of any type, and checks the copy before it appears."""

import gc
import time
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.dataset import Dataset, check_destinations
from dbthroughput.backends.faults import Fault, errors_about, name_of_key
from dbthroughput.backends.open_parts import OpenParts
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.datasets.copy_plan import Choices, CopyPlan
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
) -> tuple[Converted, tuple[Notice, ...]]:
    if not (backend.writer().holds_keys or choices.renumber):
        raise UsageError(
            f"{backend.name} cannot hold keys; give --renumber to copy just the values"
        )
    if not path.exists():  # that has a better message
        check_destinations([path], [source])
    with new_dataset(path, backend) as staged:
        request = Convert(source, staged, choices)
        return run_job(copy_and_check, request, Converted, source, on_progress)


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
        progress, parts = Progress(channel, "Copying", plan.records), 0
        for name, tables in plan.parts():
            counted = [(table, progress.counting(in_batches(each))) for table, each in tables]
            backend.writer().write(place_for(path, name), counted)
            parts += 1
        copying = time.perf_counter() - started - verifying
        # The source is read again, so that the check shares no state with the copying.
        checked = Progress(channel, "Checking", progress.records)
        for name, tables in plan.parts():
            part = Dataset.at(str(Path(path, name)), backend)
            with part.database(0, lambda notice: None, lean=True) as copy:
                for table, records in tables:
                    originals = checked.counting(in_batches(records))
                    _require_same(backend.writer().as_read_back(originals), _records(copy, table))
    if plan.dropped:
        channel.warn(bookkeeping.notice_of_skipping(plan.dropped))
    seconds = time.perf_counter() - started
    channel.send(Converted(checked.records, parts, copying, seconds - copying))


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


def _require_same(originals: Iterable[Record], copies: Iterable[Record]) -> None:
    """The order may differ, so records that differ in place must cancel in a sum of hashes."""
    balance, first_difference = 0, None
    for original, copy in zip_longest(originals, copies):
        if original != copy:
            balance += hash(original) - hash(copy)
            first_difference = first_difference or original or copy
    if balance:
        assert first_difference
        raise Fault(
            f"the copy does not read back as the source does, at or after the record "
            f"{name_of_key(first_difference[0])}; the source may have changed meanwhile"
        )
