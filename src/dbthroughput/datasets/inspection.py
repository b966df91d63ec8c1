"""What `inspect` found. The field names are those of its JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from dbthroughput.document import Document


@dataclass(frozen=True)
class TableFacts:
    name: str
    records: int | None


@dataclass(frozen=True)
class Level:
    level: int
    tables: int
    bytes: int


@dataclass(frozen=True)
class Bucket:
    smallest: int
    largest: int
    count: int


@dataclass(frozen=True)
class Sizes:
    min: int
    mean: float
    max: int
    total: int
    histogram: tuple[Bucket, ...]


@dataclass(frozen=True)
class Shape:
    kind: str
    shape: str
    count: int


@dataclass(frozen=True, kw_only=True)
class Inspection(Document):
    """Sizes, kinds, shapes and prefixes count the records that were examined."""

    kind: ClassVar[str] = "inspect"

    path: str
    type: str
    format_version: str | None
    records: int | None
    estimated_records: int | None
    tables: tuple[TableFacts, ...]
    sampled: bool
    sample: Literal["spread", "first"] | None
    examined_records: int
    verified: bool
    size_bytes: int
    allocated_bytes: int
    payload_bytes: int | None
    cached_fraction: float | None
    levels: tuple[Level, ...]
    scatter: float | None
    key_sizes: Sizes | None
    value_sizes: Sizes | None
    key_prefixes: Mapping[str, int]
    value_kinds: Mapping[str, int]
    shapes: tuple[Shape, ...]
