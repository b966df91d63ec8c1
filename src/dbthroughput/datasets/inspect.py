"""Finds out what is in a database."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dbthroughput.backends.database import Database
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.inspecting import Verifying, inspector_of
from dbthroughput.datasets.inspection import Inspection, Level, TableFacts
from dbthroughput.datasets.jobs import OnProgress, Progress, run_job
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.usage import sizes_on_disk

_LARGEST_TO_COUNT_BYTES, _MOST_TO_COUNT, _SECONDS_TO_COUNT = 1e9, 5e6, 3


class Inspect(Message):
    dataset: Dataset
    tables: Sequence[str]
    verify: bool


class Inspected(Message):
    inspection: Inspection


def inspect(request: Inspect, command: str, on_progress: OnProgress) -> Inspection:
    found, warnings = run_job(examine, request, Inspected, request.dataset, on_progress)
    return replace(found.inspection, command=command, warnings=warnings)


def examine(request: Inspect, channel: Channel) -> None:
    dataset, verify, files = request.dataset, request.verify, request.dataset.files()
    with errors_about(dataset.name):
        cached = page_cache.cached_fraction(files)  # before we change it
        size, allocated = sizes_on_disk(files)
    with dataset.open(channel.warn, lean=True) as (database,), database.explaining_errors():
        tables = database.select(request.tables)
        if verify and isinstance(database, Verifying):
            database.verify(tables, None)
        description = inspector_of(database).describe()
        found = Inspection(
            command="",
            warnings=(),
            path=dataset.name,
            type=dataset.backend.name,
            verified=verify,
            size_bytes=size,
            allocated_bytes=allocated,
            cached_fraction=cached,
            format_version=description.format_version,
            levels=_levels(description.table_files),
            scatter=description.scatter,
            **_examine_records(database, tables, min(size, allocated or size), verify, channel),
        )
    channel.send(Inspected(found))


def _examine_records(
    database: Database, tables: Sequence[str], size: int, verify: bool, channel: Channel
) -> dict[str, Any]:
    from dbthroughput.datasets import sampling  # with numpy, which the command need not import

    counts = {name: inspector_of(database).count_in(name) for name in tables}
    if len(database.table_names()) == 1:
        counts[tables[0]] = database.count()
    known, whole = _total(list(counts.values())), None
    if verify or (size <= sampling.SMALL.bytes and (known or 0) <= sampling.SMALL.records):
        budget = sampling.EVERYTHING if verify else sampling.SMALL
        whole = sampling.examine_all(database, tables, budget, Progress(channel, "Reading", known))
    if whole:
        tally, sample, estimate = whole[0], None, None
        counts |= whole[1]
    else:
        tally, spread = sampling.examine_sample(
            database, tables, Progress(channel, "Sampling", None)
        )
        sample, mean = "spread" if spread else "first", tally.bytes / max(tally.records, 1)
        unknown = [name for name in tables if counts[name] is None]
        estimates = {name: sampling.estimate_count(database, name, mean or 1) for name in unknown}
        estimate = _total(list((counts | estimates).values()))
        if size <= _LARGEST_TO_COUNT_BYTES and (estimate or 0) <= _MOST_TO_COUNT:
            deadline = time.monotonic() + _SECONDS_TO_COUNT
            counts |= {n: sampling.count_keys(database.table(n), deadline) for n in unknown}
    records = _total(list(counts.values()))
    about = estimate if records is None else records
    return {
        "records": records,
        "estimated_records": estimate if records is None else None,
        "tables": tuple(TableFacts(*entry) for entry in counts.items()),
        "sampled": sample is not None and tally.records != records,
        "sample": sample if tally.records != records else None,
        "payload_bytes": about and tally.bytes * about // max(tally.records, 1),
        **tally.findings(),
    }


def _levels(table_files: Sequence[tuple[int, int]]) -> tuple[Level, ...]:
    sizes: dict[int, list[int]] = {}
    for level, size in sorted(table_files):
        sizes.setdefault(level, []).append(size)
    return tuple(Level(level, len(each), sum(each)) for level, each in sizes.items())


def _total(counts: Sequence[float | None]) -> int | None:
    return None if None in counts else round(sum(filter(None, counts)))
