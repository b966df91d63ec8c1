"""What happened in a run. The field names are those of result schema 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any

from dbthroughput.measure.workload import Workload
from dbthroughput.notice import Notice

SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class Interval:
    worker: int = 0
    thread: int = 0
    index: int
    start: float
    seconds: float
    cpu_seconds: float
    items: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Summary:
    items: int
    bytes: int
    seconds: float
    items_per_second: float
    bytes_per_second: float
    cpu_seconds: float
    spread: float | None
    wraps: int
    crc32: int | None


@dataclass(frozen=True, kw_only=True)
class Run:
    phases: Mapping[str, float]
    intervals: tuple[Interval, ...]
    summary: Summary


@dataclass(frozen=True, kw_only=True)
class DatabaseFacts:
    path: str
    type: str
    size_bytes: int
    records: int | None


@dataclass(frozen=True, kw_only=True)
class Result:
    """A finished or interrupted measurement. Its attributes mirror the result file."""

    command: str
    database: DatabaseFacts
    workload: Workload
    machine: Mapping[str, Any]
    runs: tuple[Run, ...]
    summary: Summary
    warnings: tuple[Notice, ...]
    complete: bool

    def to_dict(self) -> dict[str, Any]:
        """The result file's content, ready for `json.dump`."""
        return {"schema": SCHEMA, "kind": "run", **as_plain_data(self)}


def as_plain_data(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [as_plain_data(item) for item in value]
    members = vars(value) if is_dataclass(value) else value
    return {name: as_plain_data(member) for name, member in members.items()}


def summarize(intervals: Sequence[Interval], wraps: int, crc32: int | None) -> Summary:
    """The totals of one reader's intervals, of which there is at least one."""
    items = sum(interval.items for interval in intervals)
    size = sum(interval.bytes for interval in intervals)
    seconds = math.fsum(interval.seconds for interval in intervals)
    rate = items / seconds
    # Weighted by time, so that a sliver of a last interval cannot dominate.
    variance = math.fsum(
        (interval.items / interval.seconds - rate) ** 2 * interval.seconds / seconds
        for interval in intervals
    )
    return Summary(
        items=items,
        bytes=size,
        seconds=seconds,
        items_per_second=rate,
        bytes_per_second=size / seconds,
        cpu_seconds=math.fsum(interval.cpu_seconds for interval in intervals),
        spread=math.sqrt(variance) / rate if len(intervals) > 1 else None,
        wraps=wraps,
        crc32=crc32,
    )
