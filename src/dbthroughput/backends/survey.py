"""What a backend can tell of a database without reading its records."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

KeyRange = tuple[bytes, bytes | None]  # from the first key, up to but without the second


class Description(NamedTuple):
    format_version: str | None = None
    table_files: Sequence[tuple[int, int]] = ()  # the level and size of each
    scatter: float | None = None  # the share of steps in key order that jump far in the file


class Strata(NamedTuple):
    """A table divides into `total` key ranges of like size. `some` are spread evenly over it."""

    total: int
    some: Sequence[KeyRange]

    @classmethod
    def between(cls, keys: Iterable[bytes]) -> "Strata":
        inner = sorted(set(keys))[1:]
        ranges = [*pairwise([b"", *inner]), (inner[-1] if inner else b"", None)]
        return cls(len(ranges), ranges)
