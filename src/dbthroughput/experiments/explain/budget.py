"""Keeps a setup of experiments within its time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.backends.registry import Inapplicable
from dbthroughput.errors import Error
from dbthroughput.measure.shared_setup import Listener

OVERRUN = 0.1


class OutOfTime(Exception):
    pass


class Budget(Listener):
    """Stops an experiment that outlasts what it was allowed, and shows the progress."""

    def __init__(self, seconds: float, display: Listener) -> None:
        self.seconds = seconds
        self.listing_is_free = True
        self._display = display
        self._started = time.monotonic()
        self._stop_at = math.inf

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.spent

    def allow(self, seconds: float) -> None:
        """Allows this much from now on."""
        self._stop_at = self.spent + seconds
        self.show_progress()

    def attempt(
        self, what: str, expected_seconds: float, experiment: Callable[[], None]
    ) -> list[Untested]:
        """Makes the experiment if it fits. Otherwise, or if it fails, returns why."""
        reason = "the budget left no time"
        if expected_seconds <= self.left:
            self.allow(min(self.left, 3 * expected_seconds) + OVERRUN * self.seconds)
            try:
                experiment()
                return []
            except Inapplicable:
                return []
            except OutOfTime:
                reason = "it did not finish in the time that the budget had for it"
            except Error as error:
                reason = f"it failed: {error}"
        return [Untested(what, reason)]

    def show_progress(self) -> None:
        self._display.advanced(round(min(self.spent, self.seconds)), round(self.seconds))

    def waiting(self) -> None:
        if self.spent > self._stop_at:
            raise OutOfTime

    @contextmanager
    def listing(self, total: int | None) -> Iterator[Callable[[int], None]]:
        started, stop_at = time.monotonic(), self._stop_at
        if self.listing_is_free:
            self._stop_at = math.inf
        with self._display.listing(total) as advance:
            yield advance
        if self.listing_is_free:
            self._started += time.monotonic() - started
            self._stop_at = stop_at
