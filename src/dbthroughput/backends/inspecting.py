"""What a database can tell about itself beyond its records."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from dbthroughput.backends.database import Database

KeyRange = tuple[bytes, bytes | None]  # from the first key, up to but without the second


class Description(NamedTuple):
    format_version: str | None = None
    table_files: Sequence[tuple[int, int]] = ()  # the level and size of each


class Strata(NamedTuple):
    """A table divides into `total` key ranges of like size. `some` are spread evenly over it."""

    total: int
    some: Sequence[KeyRange]

    @classmethod
    def between(cls, keys: Iterable[bytes]) -> "Strata":
        inner = sorted(set(keys))[1:]
        ranges = [*pairwise([b"", *inner]), (inner[-1] if inner else b"", None)]
        return cls(len(ranges), ranges)


class Inspecting:
    """A database that knows more than a scan would show. By default each answer is unknown."""

    def describe(self) -> Description:
        return Description()

    def scatter(self) -> float | None:
        """Returns the share of the steps in key order that jump far in the file."""
        return None

    def count_in(self, table: str) -> int | None:
        return None

    def estimate_count(self, table: str, mean_record_bytes: float) -> float | None:
        return None

    def strata(self, table: str) -> Strata | None:
        """Returns key ranges from which to sample a sorted table."""
        return None


class Verifying(ABC):
    """A database whose engine would read through some damage, or leave some data out."""

    @abstractmethod
    def verify(self, tables: Sequence[str], limit: int | None) -> None:
        """Raises for any such fault in the first `limit` records of these tables."""


def inspector_of(database: Database) -> Inspecting:
    return database if isinstance(database, Inspecting) else Inspecting()
