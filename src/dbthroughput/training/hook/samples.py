"""Observes single samples: how long each takes, and which ones a pass starts with."""

from __future__ import annotations

import heapq
from collections import Counter
from time import perf_counter
from typing import Any, Iterator

from .objects import is_array
from .stacks import Tracer
from .values import fingerprint

_MOST_DIGESTS, _MOST_STRAGGLERS = 256, 8
_BATCHES_OF_INDEXES = 4  # that show the order of a pass


class TimedIndexes(list):  # type: ignore[type-arg]
    """Indexes that time each sample as they are iterated. The dataset is left as it is."""

    def __init__(self, indexes: list[Any], tracer: Tracer | None) -> None:
        super().__init__(indexes)
        self.marks: list[float] = []
        self._tracer = tracer

    def __iter__(self) -> Iterator[Any]:
        for index in (*super().__iter__(), self):
            self.marks.append(perf_counter() - (self._tracer.cost if self._tracer else 0))
            if index is not self:
                yield index


class SampleTimes:
    """Keeps a histogram of the samples' times, and the indexes of the slowest."""

    def __init__(self) -> None:
        self._slowest: list[tuple[float, str]] = []
        self._counts: Counter[int] = Counter()  # by the power of two of microseconds

    def add(self, indexes: TimedIndexes) -> None:
        for index, start, end in zip(list.__iter__(indexes), indexes.marks, indexes.marks[1:]):
            self._counts[int(1e6 * max(0, end - start)).bit_length()] += 1
            if len(self._slowest) < _MOST_STRAGGLERS:
                heapq.heappush(self._slowest, (end - start, _spelt(index)))
            elif end - start > self._slowest[0][0]:
                heapq.heapreplace(self._slowest, (end - start, _spelt(index)))

    def facts(self) -> dict[str, Any]:
        return {"slowest": self._slowest, "sample_seconds": list(self._counts.items())}


class Digests:
    """Digests a stream's first samples, or the indexes of a pass's first few batches.

    Only the start of a pass can be compared, so they have an allowance of their own, in seconds.
    """

    def __init__(self, is_stream: bool, allowance: float) -> None:
        self._is_stream, self._allowance = is_stream, allowance
        self.start_pass()

    def start_pass(self, is_compared: bool = True) -> None:
        self.wanted = is_compared * (_MOST_DIGESTS if self._is_stream else _BATCHES_OF_INDEXES)

    def of(self, items: list[Any]) -> list[int]:
        until, digests = perf_counter() + self._allowance, []
        for item in items[: self.wanted]:
            self.wanted -= 1
            if (found := fingerprint(item)) is not None:
                digests.append(found)
            if self._is_stream and perf_counter() > until:
                self.wanted = 0
                break
        self._allowance = until - perf_counter()
        return digests


def _spelt(index: object) -> str:
    is_plain = type(index) in (int, str) or is_array(index)
    return str(index)[:80] if is_plain else f"a {type(index).__name__}"
