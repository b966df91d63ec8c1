"""Keeps a series of experiments within its time."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dbthroughput.measure.listener import Listener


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
