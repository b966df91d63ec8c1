"""What happened in a run. The field names are those of result schema 1."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal

from dbthroughput.document import Document
from dbthroughput.measure.loader_facts import DataLoaderFacts
from dbthroughput.measure.workload import Workload


@dataclass(frozen=True, kw_only=True)
class Interval:
    worker: int = 0
    thread: int = 0
    index: int
    start: float
    seconds: float
    cpu_seconds: float
    items: int
    bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Reader:
    worker: int
    thread: int
    host: str
    items: int
    bytes: int | None
    seconds: float
    cpu_seconds: float
    items_per_second: float


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    readers: int
    cpu_count: int
    items: int
    bytes: int | None
    share: float
    cached_fraction: float | None
    disk_bytes: int | None


@dataclass(frozen=True, kw_only=True)
class Latency:
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


@dataclass(frozen=True, kw_only=True)
class Stages:
    read: float
    decode: float
    reorder: float
    consumer: float

    @property
    def total(self) -> float:
        return self.read + self.decode + self.reorder + self.consumer


@dataclass(frozen=True, kw_only=True)
class Summary:
    items: int
    bytes: int | None
    seconds: float
    items_per_second: float
    bytes_per_second: float | None
    cpu_seconds: float
    spread: float | None
    wraps: int
    crc32: int | None
    selected_records: int | None
    wait_seconds: float
    cached_fraction: float | None
    disk_bytes: int | None
    untimed_disk_bytes: int | None
    major_faults: int
    peak_memory_bytes: int
    latency: Latency | None
    stages: Stages | None = None
    other_cpu_seconds: float | None = None
    batches: int | None = None
    first_batch_seconds: float | None = None
    utilisation: float | None = None
    epoch_seconds: float | None = None
    held_bytes: int | None = None
    held_fraction: float | None = None
    paused_disk_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Run:
    phases: Mapping[str, float]
    intervals: tuple[Interval, ...]
    readers: tuple[Reader, ...]
    hosts: tuple[Host, ...]
    summary: Summary


@dataclass(frozen=True, kw_only=True)
class DatabaseFacts:
    path: str
    type: str
    size_bytes: int | None  # unknown for a URL
    records: int | None
    locked: bool | None = None
    verified: bool | None = None
    parts: int = 1
    allocated_bytes: int | None = None
    missing: tuple[str, ...] = ()  # the signs that it is incomplete
    missing_parts: int = 0


@dataclass(frozen=True, kw_only=True)
class Gate:
    min_rate: float | None
    passed: bool
    min_utilisation: float | None = None


@dataclass(frozen=True, kw_only=True)
class Result(Document):
    """A finished or interrupted measurement. Its attributes mirror the result file."""

    kind: ClassVar[str] = "run"

    database: DatabaseFacts
    workload: Workload
    machine: Mapping[str, Any]
    runs: tuple[Run, ...]
    summary: Summary
    complete: bool
    gate: Gate | None = None
    code: Mapping[str, str] = field(default_factory=dict)
    data_loader: DataLoaderFacts | None = None
    created: str | None = None
    load_average: float | None = None
    commit: str | None = None
    commit_modified: bool | None = None
    in_stretches: bool = False  # a scan jumped about, to cover all the data
    verdict: Literal["pass", "fail", "inconclusive"] | None = None
    why_inconclusive: str | None = None

    def each_run(self) -> "list[Result]":
        return [replace(self, runs=(run,), summary=run.summary) for run in self.runs]

    @property
    def is_shuffled(self) -> bool:
        facts = self.data_loader
        return self.workload.order != "sequential" or bool(facts and facts.shuffles)

    @property
    def is_spread_out(self) -> bool:
        """Whether even a part of a pass comes from all over the data."""
        is_mixed = self.is_shuffled if self.workload.loader else self.workload.shuffles_records
        return is_mixed or self.in_stretches

    @property
    def covers_the_data(self) -> bool:
        return self.summary.wraps >= len(self.runs) or self.is_spread_out

    @property
    def fits_in_memory(self) -> bool:
        return bool((self.database.size_bytes or 0) < self.machine.get("memory_bytes", math.inf))

    @property
    def rates(self) -> list[float]:
        """Items a second, of each run."""
        return [run.summary.items_per_second for run in self.runs]
