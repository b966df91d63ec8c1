"""Examines all of a small database, or a bounded sample from all over a large one."""

import heapq
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice, takewhile

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.inspecting import KeyRange, Strata, inspector_of
from dbthroughput.backends.table import Table
from dbthroughput.datasets.jobs import Progress
from dbthroughput.datasets.tally import Tally


@dataclass(frozen=True)
class Budget:
    records: float
    bytes: float
    seconds: float


EVERYTHING = Budget(math.inf, math.inf, math.inf)
SMALL = Budget(200_000, 256e6, 10)
_SAMPLE = Budget(50_000, 256e6, 3)
_STRATUM = Budget(500, 16e6, 1)
_SECONDS_TO_COUNT = 2
_STRATA_TO_COUNT = 32
_KEYS_BETWEEN_CLOCKS = 1024


def examine_all(
    database: Database, tables: Sequence[str], budget: Budget, progress: Progress
) -> tuple[Tally, dict[str, int]] | None:
    """Also returns each table's count. Returns None if the budget does not reach."""
    tally, counts = Tally(), {}

    def records() -> Iterator[Record]:
        for name in tables:
            before = tally.records
            yield from database.table(name).records()
            counts[name] = tally.records - before

    return (tally, counts) if _examine(records(), tally, budget, progress) else None


def examine_sample(
    database: Database, tables: Sequence[str], progress: Progress
) -> tuple[Tally, bool]:
    """Also returns whether the sample is spread out, and not some table's first records."""
    tally, deadline = Tally(), time.monotonic() + _SAMPLE.seconds
    strata = {name: inspector_of(database).strata(name) for name in tables}
    share = Budget(*(amount / len(tables) for amount in vars(_SAMPLE).values()))
    spread, turns = True, []
    for name, own in strata.items():
        table = database.table(name)
        if own is None or own.total <= 1:
            spread &= _examine(table.records(), tally, share, progress)
        else:
            turns.append(_turns(table, own))
    strata_at_hand = sum(len(own.some) for own in strata.values() if own)
    each = replace(
        _STRATUM, records=max(_STRATUM.records, _SAMPLE.records // (strata_at_hand or 1))
    )
    # Tables take turns in proportion to their sizes.
    for _, records in heapq.merge(*turns, key=lambda turn: turn[0]):
        _examine(records, tally, each, progress)
        spent = tally.records >= _SAMPLE.records or tally.bytes >= _SAMPLE.bytes
        if spent or time.monotonic() > deadline:
            break
    return tally, spread


def count_keys(table: Table, deadline: float, between: KeyRange | None = None) -> int | None:
    """Returns None if there is no time for it."""
    start, end = between or (None, None)
    keys = iter(table.steps(start, start is not None, keys_only=True))
    if end is not None:
        keys = takewhile(lambda step: (step if isinstance(step, bytes) else step[0]) < end, keys)
    count = 0
    while time.monotonic() < deadline:
        if not (more := sum(1 for _ in islice(keys, _KEYS_BETWEEN_CLOCKS))):
            return count
        count += more
    return None


def estimate_count(database: Database, name: str, mean_record_bytes: float) -> float | None:
    if (estimate := inspector_of(database).estimate_count(name, mean_record_bytes)) is not None:
        return estimate
    if (strata := inspector_of(database).strata(name)) is None:
        return None
    table, deadline = database.table(name), time.monotonic() + _SECONDS_TO_COUNT
    ranges = islice(_spread(strata.some), _STRATA_TO_COUNT)
    counts = [n for each in ranges if (n := count_keys(table, deadline, each)) is not None]
    return sum(counts) / len(counts) * strata.total if counts else None


def _examine(records: Iterable[Record], tally: Tally, budget: Budget, progress: Progress) -> bool:
    """Whether the budget was enough for all of them."""
    most_records, most_bytes = tally.records + budget.records, tally.bytes + budget.bytes
    deadline = time.monotonic() + budget.seconds
    for record in records:
        if (
            tally.records >= most_records
            or tally.bytes >= most_bytes
            or time.monotonic() > deadline
        ):
            return False
        tally.add(record)
        progress.add(1)
    return True


def _turns(table: Table, strata: Strata) -> Iterator[tuple[float, Iterable[Record]]]:
    def records(start: bytes, end: bytes | None) -> Iterator[Record]:
        yield from takewhile(
            lambda record: end is None or record[0] < end, table.records(start, True)
        )

    for index, between in enumerate(_spread(strata.some)):
        yield index / strata.total, records(*between)


def _spread(ranges: Sequence[KeyRange]) -> list[KeyRange]:
    """Reorders them so that any beginning of the list covers the whole."""
    golden = (math.sqrt(5) - 1) / 2
    return [ranges[index] for index in sorted(range(len(ranges)), key=lambda n: n * golden % 1)]
