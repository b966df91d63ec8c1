"""Follows the private memory of a process that makes batches, at little cost."""

from __future__ import annotations

from resource import RUSAGE_SELF, getrusage
from time import perf_counter, thread_time

from ..thresholds import EARLY_SECONDS, NOTABLE_GROWTH, OVERHEAD
from .notes import open_file
from .objects import raise_unless_ours

_EARLY_FACTOR = 20  # so much more often, so that even a short job shows whether it grows
_SHORT_EPOCH = 2  # seconds; a worker that lives no longer cannot grow for long


class Gauge:
    """Reads the memory, which has the kernel walk the page tables, only when that can tell news."""

    def __init__(self, is_first_pass: bool) -> None:
        self.bytes = self._touched = 0
        self._early_until = perf_counter() + EARLY_SECONDS * is_first_pass
        self._due = 0 if is_first_pass else perf_counter() + _SHORT_EPOCH

    def update(self) -> bool:
        """Returns whether `bytes` is up to date. It has changed only if pages were touched."""
        now, cpu, usage = perf_counter(), thread_time(), getrusage(RUSAGE_SELF)
        touched = 4096 * usage.ru_minflt + 1024 * usage.ru_maxrss
        if touched < self._touched + NOTABLE_GROWTH / 3:
            return bool(self.bytes)
        if now < self._due:
            return False
        self.bytes, self._touched = _private_bytes(), touched
        share = OVERHEAD / 2 * (_EARLY_FACTOR if now < self._early_until else 1)
        self._due = now + (thread_time() - cpu) / share
        return bool(self.bytes)


def _private_bytes() -> int:
    """Returns the dirty memory, which unlike the resident size shows a fork's copies."""
    try:
        with open_file("/proc/self/smaps_rollup") as lines:
            return next(1024 * int(x.split()[1]) for x in lines if x.startswith("Private_Dirty"))
    except (OSError, StopIteration) as error:
        raise_unless_ours(error)
        return 0
