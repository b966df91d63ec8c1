"""Copies a database into a new one of any type, and checks the copy before it appears."""

import gc
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice, zip_longest
from pathlib import Path

from dbthroughput.backends.batches import in_batches
from dbthroughput.backends.contract import DEFAULT_TABLE, Backend
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.destinations import check_destinations
from dbthroughput.backends.faults import Fault, errors_about, name_of_key
from dbthroughput.backends.registry import Registration
from dbthroughput.datasets.jobs import (
    OnProgress,
    Progress,
    Source,
    ignore_progress,
    new_database,
    run_job,
)
from dbthroughput.errors import DatabaseError
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Channel, Message

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # more than batches hold, which have no cycles to collect


@dataclass(frozen=True)
class Conversion:
    records: int
    seconds_copying: float
    seconds_checking: float
    warnings: list[Notice]


def convert(
    source: Source,
    path: Path,
    backend: Registration,
    limit: int | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Conversion:
    if not path.exists():  # that has a better message
        check_destinations([path], {Path(source.path): source.backend})
    with new_database(path, backend) as staged:
        request = {
            "source": asdict(source),
            "path": str(staged),
            "backend": asdict(backend),
            "limit": limit,
        }
        replies = run_job(copy_and_check, request, source, on_progress)
    return Conversion(
        replies["copied"], replies["copying"], replies["checking"], replies["warnings"]
    )


def copy_and_check(request: Message, channel: Channel) -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    source, path = Source.from_message(request["source"]), Path(request["path"])
    registration, limit = Registration(**request["backend"]), request["limit"]
    backend = registration.load()
    with source.open(channel) as database, errors_about(path):
        backend.versions()  # imports the engine, or says how to install it
        names = _destination_tables(database, source, registration, limit)
        verifying = time.perf_counter()
        with database._explaining_errors():
            database._verify(database._select(source.tables), limit)
            total = None if source.tables else database.count()
        progress = Progress(channel, "Copying", total and min(total, limit or total))
        tables = _tables(database, names, limit, progress)
        started = time.perf_counter()
        if set(names.values()) == {DEFAULT_TABLE}:
            backend.write(path, next(tables)[1])
        else:
            backend._write_tables(path, tables)
        copied = time.perf_counter()
        # The source is read again, so that the check shares no state with the copying.
        checked = Progress(channel, "Checking", progress.records)
        with backend(path, registration.resolve_options({}), _lean=True) as copy:
            for name, records in _tables(database, names, limit, checked):
                _require_same(records, _records(copy, name))
    channel.send(
        {
            "copied": checked.records,
            "copying": copied - started,
            "checking": time.perf_counter() - copied + started - verifying,
        }
    )


def _destination_tables(
    database: Backend, source: Source, backend: Registration, limit: int | None
) -> dict[str, str]:
    """For each table to copy, its name in the copy."""
    with database._explaining_errors():
        names = database._select(source.tables)
    firsts = {name: record for name in names if (record := next(_records(database, name, 1), None))}
    if not firsts:
        raise DatabaseError(source.path, "it has no records" + " in --table" * bool(source.tables))
    if len(set(source.tables)) != 1 and backend.load()._implements("_write_tables"):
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
    database: Backend, names: Mapping[str, str], limit: int | None, progress: Progress
) -> Iterator[tuple[str, Iterable[Record]]]:
    """Each must be drained before the next is asked for."""
    for name, new_name in names.items():
        left = None if limit is None else limit - progress.records
        yield new_name, progress.counting(_batches(database, name, left))


def _batches(database: Backend, table: str, limit: int | None) -> Iterator[list[Record]]:
    with database._explaining_errors():
        records = database._open_table(table).records()
        yield from in_batches(records if limit is None else islice(records, limit))


def _records(database: Backend, table: str, limit: int | None = None) -> Iterator[Record]:
    with database._explaining_errors():
        # An LMDB lists no default table if only the others have records.
        if table in database.tables():
            yield from islice(database._open_table(table).records(), limit)


def _require_same(originals: Iterable[Record], copies: Iterable[Record]) -> None:
    """In any order: records that differ at one place must cancel out in a sum of their hashes."""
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
