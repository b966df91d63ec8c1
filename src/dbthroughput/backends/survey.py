"""What a backend can tell of a database without reading its records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

KeyRange = tuple[bytes, bytes | None]  # from the first key, up to but without the second


@dataclass(frozen=True)
class Level:
    level: int
    tables: int
    bytes: int


@dataclass(frozen=True, kw_only=True)
class Description:
    format_version: str | None = None
    levels: tuple[Level, ...] = ()
    scatter: float | None = None
    """The share of steps in key order that jump to a far place in the file."""


@dataclass(frozen=True)
class Strata:
    """A table divides into `total` key ranges of like size. `some` are spread evenly over it."""

    total: int
    some: Sequence[KeyRange]

    @classmethod
    def between(cls, keys: Iterable[bytes]) -> Self:
        inner = sorted(set(keys))[1:]
        ranges = [*pairwise([b"", *inner]), (inner[-1] if inner else b"", None)]
        return cls(len(ranges), ranges)


def levels_of(tables: Iterable[tuple[int, int]]) -> tuple[Level, ...]:
    """From each table's level and size."""
    sizes: dict[int, list[int]] = {}
    for level, size in tables:
        sizes.setdefault(level, []).append(size)
    return tuple(Level(level, len(each), sum(each)) for level, each in sorted(sizes.items()))
