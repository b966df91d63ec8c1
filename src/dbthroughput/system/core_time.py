"""How a training loop's threads used the cores, and waited for them, by the scheduler's count."""

import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NOTABLE_QUEUING, _NOTABLE_STEP = 0.1, 0.2  # of the job's time
_COMPUTING = 0.15  # of a step is CPU time, unless it sleeps; the rest may be queuing
_MOST_QUEUING = 0.9  # of a step, since the waits of its threads may overlap


class CoreTime(NamedTuple):
    """All are seconds. `waiting` is the share of them for which the loop was blocked on data."""

    running: float = 0  # of all its threads together
    queued: float = 0
    awake: float = 0  # running or queued, of the main thread
    elapsed: float = 0
    stepping: float = 0  # what the main thread ran between its fetches, which only our hook knows

    def since(self, before: "CoreTime") -> "CoreTime":
        return CoreTime(*(now - then for now, then in zip(self, before, strict=True)))

    def step_queuing(self, waiting: float) -> float | None:
        """Returns the most of a step that can have been queuing, if the steps compete for cores."""
        is_slight = self.queued * (1 - waiting) <= _NOTABLE_QUEUING * self.elapsed
        if is_slight or not self._steps_compute(waiting):
            return None
        return min(_MOST_QUEUING, self.queued / self.elapsed / (1 - waiting))

    def step_cores(self, waiting: float) -> float | None:
        """Returns how many cores a step would keep busy, if the steps compute at all."""
        if 1 - waiting < _NOTABLE_STEP or not (self.awake and self._steps_compute(waiting)):
            return None
        return (self.running + self.queued) / self.awake

    def _steps_compute(self, waiting: float) -> bool:
        return self.stepping > _COMPUTING * (1 - waiting) * self.elapsed


def core_time_of(pid: int) -> CoreTime:
    running = queued = awake = 0.0
    with suppress(OSError):  # it may just have ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                ran, stood = (int(x) / 1e9 for x in (thread / "schedstat").read_bytes().split()[:2])
                running, queued = running + ran, queued + stood
                awake = ran + stood if thread.name == str(pid) else awake
    return CoreTime(running, queued, awake, time.monotonic())
