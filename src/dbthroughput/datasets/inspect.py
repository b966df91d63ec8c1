"""Finds out what is in a database."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.faults import errors_about
from dbthroughput.datasets.inspection import Inspection, Level, TableFacts
from dbthroughput.datasets.jobs import OnProgress, Progress, Source, run_job
from dbthroughput.document import as_plain_data
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.usage import sizes_on_disk

_LARGEST_TO_COUNT_BYTES, _MOST_TO_COUNT, _SECONDS_TO_COUNT = 1e9, 5e6, 3


def inspect(source: Source, verify: bool, command: str, on_progress: OnProgress) -> Inspection:
    import msgspec

    request = {"source": asdict(source), "verify": verify}
    replies = run_job(examine, request, source, on_progress)
    more = {"command": command, "warnings": as_plain_data(replies["warnings"])}
    return msgspec.convert(replies["found"] | more, Inspection)


def examine(request: Message, channel: Channel) -> None:
    source, verify = Source.from_message(request["source"]), request["verify"]
    with errors_about(Path(source.path)):
        files = source.backend.load().data_files(Path(source.path))
        cached = page_cache.cached_fraction(files)  # before we change it
        size, allocated = sizes_on_disk(files)
    with source.open(channel) as database, database._explaining_errors():
        tables = database._select(source.tables)
        if verify:
            database._verify(tables, None)
        description = database._describe()
        found = {
            "path": source.path,
            "type": source.backend.name,
            "verified": verify,
            "size_bytes": size,
            "allocated_bytes": allocated,
            "cached_fraction": cached,
            "format_version": description.format_version,
            "levels": _levels(description.table_files),
            "scatter": description.scatter,
            **_examine_records(database, tables, min(size, allocated or size), verify, channel),
        }
    channel.send({"found": as_plain_data(found)})


def _examine_records(
    database: Backend, tables: Sequence[str], size: int, verify: bool, channel: Channel
) -> Message:
    from dbthroughput.datasets import sampling  # with numpy, which the command need not import

    counts = {name: database._count_in(name) for name in tables}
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
            counts |= {n: sampling.count_keys(database._open_table(n), deadline) for n in unknown}
    records = _total(list(counts.values()))
    about = estimate if records is None else records
    return {
        "records": records,
        "estimated_records": estimate if records is None else None,
        "tables": [TableFacts(*entry) for entry in counts.items()],
        "sampled": sample is not None and tally.records != records,
        "sample": sample if tally.records != records else None,
        "payload_bytes": about and tally.bytes * about // max(tally.records, 1),
        **tally.findings(),
    }


def _levels(table_files: Sequence[tuple[int, int]]) -> list[Level]:
    sizes: dict[int, list[int]] = {}
    for level, size in sorted(table_files):
        sizes.setdefault(level, []).append(size)
    return [Level(level, len(each), sum(each)) for level, each in sizes.items()]


def _total(counts: Sequence[float | None]) -> int | None:
    return None if None in counts else round(sum(filter(None, counts)))
