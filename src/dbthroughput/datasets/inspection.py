"""What `inspect` found. The field names are those of its JSON."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

from dbthroughput.backends.database import FieldLayout
from dbthroughput.document import Document


class TableFacts(Struct, frozen=True):
    name: str
    records: int | None


class Level(Struct, frozen=True):
    level: int
    tables: int
    bytes: int


class Bucket(Struct, frozen=True):
    smallest: int
    largest: int
    count: int


class Sizes(Struct, frozen=True):
    min: int
    mean: float
    max: int
    total: int
    histogram: tuple[Bucket, ...]  # by powers of two


class Shape(Struct, frozen=True):
    kind: str
    shape: str
    count: int


class FieldFacts(Struct, frozen=True):
    kind: str
    name: str
    type: str
    shape: str  # a size that varies is written as a range, such as (20-120)x3
    count: int


class Bookkeeping(Struct, frozen=True):
    key: str
    kind: str
    bytes: int  # of the largest value
    count: int  # 0 if it was only looked up, and is no part of the sample


class PartFacts(Struct, frozen=True):
    path: str
    records: int | None
    bytes: int | None


class Inspection(Document, frozen=True, kw_only=True):
    """What `inspect` writes. Sizes, kinds, shapes and prefixes count the examined records."""

    kind: str = "inspect"
    path: str
    type: str
    format_version: str | None  # of the file or its last writer, or a stream's compression
    records: int | None
    estimated_records: int | None  # where the exact count is unknown
    tables: tuple[TableFacts, ...]
    sampled: bool
    sample: Literal["spread", "first"] | None
    examined_records: int
    verified: bool
    size_bytes: int | None  # unknown for a folder in an object store
    allocated_bytes: int | None
    payload_bytes: int | None  # of all keys and values; an estimate if sampled
    cached_fraction: float | None  # before the inspection
    levels: tuple[Level, ...]
    scatter: float | None  # the share of the steps in key order that jump far on disk
    key_sizes: Sizes | None
    value_sizes: Sizes | None
    key_prefixes: Mapping[str, int]  # counts; beyond ten, under "(other)"
    value_kinds: Mapping[str, int]
    shapes: tuple[Shape, ...]
    fields: tuple[FieldFacts, ...] = ()
    bookkeeping: tuple[Bookkeeping, ...] = ()
    parts: tuple[PartFacts, ...] = ()
    missing: tuple[str, ...] = ()  # the signs that it is incomplete
    missing_parts: int = 0
    layout: tuple[FieldLayout, ...] = ()  # of the rows of the largest part
    amplification: float | None = None  # the bytes decoded for each byte of a shuffled row
