"""What happened in a run. The field names are those of result schema 1."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, cast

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
class Reader:
    worker: int
    thread: int
    host: str
    items: int
    bytes: int
    seconds: float
    cpu_seconds: float
    items_per_second: float


@dataclass(frozen=True, kw_only=True)
class Host:
    name: str
    readers: int
    cpu_count: int
    items: int
    bytes: int
    share: float
    cached_fraction: float | None
    disk_bytes: int


@dataclass(frozen=True, kw_only=True)
class Latency:
    p50: float
    p90: float
    p99: float
    p999: float
    max: float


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
    selected_records: int | None
    wait_seconds: float
    cached_fraction: float | None
    disk_bytes: int
    untimed_disk_bytes: int
    major_faults: int
    peak_memory_bytes: int
    latency: Latency | None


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
    size_bytes: int
    records: int | None


@dataclass(frozen=True, kw_only=True)
class Gate:
    min_rate: float
    passed: bool


@dataclass(frozen=True, kw_only=True)
class Document:
    """What a command gives. Its attributes mirror the result file.

    A field that is added to any part of one needs a default, which older files then get.
    """

    kind: ClassVar[str]

    command: str
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """The result file's content, ready for `json.dump`."""
        members = as_plain_data(members_of(self))
        members["warnings"] = members.pop("warnings")  # after what they are about
        return {"schema": SCHEMA, "kind": self.kind, **members}

    @classmethod
    def _fields_from(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Undoes whatever `to_dict` does beyond naming the fields."""
        return content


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

    @property
    def rates(self) -> list[float]:
        """Items a second, of each run."""
        return [run.summary.items_per_second for run in self.runs]


def as_plain_data(value: Any) -> Any:
    if isinstance(value, int | float | str | None):
        return value
    if isinstance(value, tuple | list):
        return [as_plain_data(item) for item in value]
    if isinstance(value, Document):
        return value.to_dict()
    return {name: as_plain_data(member) for name, member in members_of(value).items()}


def members_of(value: Any) -> Mapping[str, Any]:
    """Of a mapping or a dataclass. `vars` misses the defaults in one that was read from a file."""
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return cast(Mapping[str, Any], value)
