"""Copies a database into a new one of any type, and checks the copy before it appears."""

import gc
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, zip_longest
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.destinations import check_destinations
from dbthroughput.backends.faults import Fault, errors_about, name_of_key
from dbthroughput.backends.inspecting import Verifying
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.datasets.jobs import OnProgress, Progress, new_dataset, run_job
from dbthroughput.errors import DatabaseError
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Channel, Message

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than batches hold, which have no cycles to collect


class Convert(Message):
    source: Dataset
    copy: Dataset
    tables: Sequence[str]
    limit: int | None


class Converted(Message):
    records: int
    seconds_copying: float
    seconds_checking: float


def convert(
    source: Dataset,
    path: Path,
    backend: Registration,
    tables: Sequence[str] = (),
    limit: int | None = None,
    on_progress: OnProgress | None = None,
) -> tuple[Converted, tuple[Notice, ...]]:
    if not path.exists():  # that has a better message
        check_destinations([path], [source])
    with new_dataset(path, backend) as staged:
        request = Convert(source, staged, tables, limit)
        return run_job(copy_and_check, request, Converted, source, on_progress)


def copy_and_check(request: Convert, channel: Channel) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    backend, (path,), limit = request.copy.backend, request.copy.parts, request.limit
    with request.source.open(channel.warn, lean=True) as (database,), errors_about(path):
        backend.load().versions()  # imports the engine, or says how to install it
        names = _destination_tables(database, request)
        started = time.perf_counter()
        with database.explaining_errors():
            if isinstance(database, Verifying):
                database.verify(database.select(request.tables), limit)
            total = None if request.tables else database.count()
        progress = Progress(channel, "Copying", total and min(total, limit or total))
        verified = time.perf_counter()
        backend.writer().write(Path(path), _tables(database, names, limit, progress))
        copying = time.perf_counter() - verified
        # The source is read again, so that the check shares no state with the copying.
        checked = Progress(channel, "Checking", progress.records)
        with request.copy.open(lambda notice: None, lean=True) as (copy,):
            for name, records in _tables(database, names, limit, checked):
                _require_same(records, _records(copy, name))
    channel.send(Converted(checked.records, copying, time.perf_counter() - started - copying))


def _destination_tables(database: Database, request: Convert) -> dict[str, str]:
    """Returns the name in the copy of each table to copy."""
    backend, limit = request.copy.backend, request.limit
    with database.explaining_errors():
        names = database.select(request.tables)
    firsts = {name: record for name in names if (record := next(_records(database, name, 1), None))}
    if not firsts:
        where = " in --table" if request.tables else ""
        raise DatabaseError(request.source.name, f"it has no records{where}")
    if len(set(request.tables)) != 1 and backend.writer().writes_tables:
        return {name: name for name in names}
    (first, _), *others = firsts.items()
    if others and not (limit and sum(1 for _ in _records(database, first, limit)) == limit):
        name, (key, _) = others[0]
        raise Fault(
            f"{backend.name} has no tables, so it cannot hold the record {name_of_key(key)} of the "
            f"table {name!r} beside those of {first!r}; copy one of the {len(firsts)} with --table"
        )
    return {first: DEFAULT_TABLE}


def _tables(
    database: Database, names: Mapping[str, str], limit: int | None, progress: Progress
) -> Iterator[tuple[str, Iterable[Record]]]:
    """Each must be drained before the next is asked for."""
    for name, new_name in names.items():
        left = None if limit is None else limit - progress.records
        yield new_name, progress.counting(_batches(database, name, left))


def _batches(database: Database, table: str, limit: int | None) -> Iterator[list[Record]]:
    with database.explaining_errors():
        records = database.table(table).records()
        yield from in_batches(records if limit is None else islice(records, limit))


def _records(database: Database, table: str, limit: int | None = None) -> Iterator[Record]:
    with database.explaining_errors():
        # An LMDB lists no default table if only the others have records.
        if table in database.table_names():
            yield from islice(database.table(table).records(), limit)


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
