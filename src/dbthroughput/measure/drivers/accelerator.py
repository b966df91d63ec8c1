"""A simulated accelerator, which takes a fixed time for each batch."""

import threading
import time

from dbthroughput.measure.compiled.loop import stop_requested

BATCHES_AHEAD = 2
_LONGEST_SLEEP_NS = 100_000_000  # so that a stop is noticed


class Accelerator:
    """A worker's readers share one.

    It is a timetable, and no thread: a thread that slept would wake late, and wait for the GIL.
    Readers sleep instead, whenever they are too far ahead.
    """

    def __init__(self, step_ns: int) -> None:
        self._step_ns = step_ns
        self._lock = threading.Lock()
        self._free_at: int | None = None  # on the monotonic clock

    def reset(self) -> None:
        self._free_at = None

    def resume(self) -> None:
        """Is called as each round starts, since the pause before it was no wait for data."""
        if self._free_at is not None:
            self._free_at = time.monotonic_ns()

    def queue_batch(self) -> tuple[int, int]:
        """Returns when its step will end, and how long it was waited for; 0 for the first."""
        with self._lock:
            now = time.monotonic_ns()
            starved = 0 if self._free_at is None else max(0, now - self._free_at)
            self._free_at = max(now, self._free_at or 0) + self._step_ns
            return self._free_at, starved

    def wait_for_room(self, last_end: int) -> None:
        self.wait_until(last_end - BATCHES_AHEAD * self._step_ns)

    def wait_until(self, moment: int) -> None:
        while (left := moment - time.monotonic_ns()) > 0 and not stop_requested():
            time.sleep(min(left, _LONGEST_SLEEP_NS) / 1e9)
