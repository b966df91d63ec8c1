"""Decides which fetches the profiler can afford to look into, and which to trace.

The credit grows with the time that batches take to make. So a loader that costs the job little is
also looked into little.
"""

from __future__ import annotations

from time import perf_counter

from ..thresholds import EARLY_OVERHEAD, EARLY_SECONDS, OVERHEAD

EARLY_PASSES = 6  # after these, new workers no longer count as early in the job
_MOST_SECONDS = 0.03  # that can be saved up, and so the longest delay of a batch
_SECONDS_BEFORE_A_TRACE = 0.1  # of making batches, since the first ones are mostly imports
_LONGEST_LOOK = 400e-6  # any more was a wait for the core


class Credit:
    """The seconds that one process may spend on traces and probes. It has had `passes` so far."""

    def __init__(self, passes: int) -> None:
        # Workers that start anew for each short epoch must not each spend as much.
        self.seconds = _MOST_SECONDS / 2 / max(1, passes - 1) ** 2
        self.born = self.look_at = perf_counter()
        self.making = 0.0  # the seconds of making batches
        self._paid_for = self._for_a_trace = 0.0

    def earn(self, passes: int) -> None:
        is_early = self.making < EARLY_SECONDS and passes < EARLY_PASSES
        earned = (EARLY_OVERHEAD if is_early else OVERHEAD) * (self.making - self._paid_for)
        self.seconds, self._paid_for = min(_MOST_SECONDS, self.seconds + earned), self.making

    @property
    def allows_a_trace(self) -> bool:
        return self.seconds > self._for_a_trace and self.making > _SECONDS_BEFORE_A_TRACE

    def expect_traces_like(self, cost: float, was_cut: bool) -> None:
        """Saves up for the next trace, so that it can reach the end of its batch."""
        self._for_a_trace = min(0.9 * _MOST_SECONDS, cost * (3 if was_cut else 1.3))

    def note_look(self, now: float, cost: float) -> None:
        """Puts the next look off, so that looks take about 1% of the time of quick fetches."""
        loading = min(1, max(0.1, 4 * self.making / (now - self.born)))  # its weight in the job
        self.look_at = now + min(_LONGEST_LOOK, cost) / (2.5 * OVERHEAD * loading)
