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
        self._free_at: int | None = None
        self._origin = 0  # of the run's axis, on the monotonic clock

    def now(self) -> int:
        """Its clock stands still between rounds, when it neither works nor waits for data."""
        return time.monotonic_ns() - self._origin

    def reset(self) -> None:
        self._free_at = None

    def resume(self, elapsed: int, moment: int | None) -> None:
        """A round starts now, or at that moment, after `elapsed` nanoseconds of the run."""
        self._origin = (moment or time.monotonic_ns()) - elapsed
        if self._free_at is not None:  # it may have waited for other workers, but not for data
            self._free_at = max(self._free_at, elapsed)

    def queue_batch(self) -> tuple[int, int]:
        """Returns when its step will end, and how long it was waited for; 0 for the first."""
        with self._lock:
            now = self.now()
            starved = 0 if self._free_at is None else max(0, now - self._free_at)
            self._free_at = max(now, self._free_at or 0) + self._step_ns
            return self._free_at, starved

    def wait_for_room(self, last_end: int) -> None:
        self.wait_until(last_end - BATCHES_AHEAD * self._step_ns)

    def wait_until(self, moment: int) -> None:
        while (left := moment - self.now()) > 0 and not stop_requested():
            time.sleep(min(left, _LONGEST_SLEEP_NS) / 1e9)
