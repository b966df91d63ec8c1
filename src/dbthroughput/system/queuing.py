"""How long a process's threads have waited for a core, by the scheduler's own count."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_NOTABLE = 0.1  # of the job's time
_MOST = 0.9  # of a step, since the waits of its threads may overlap


class CoreTime(NamedTuple):
    """Seconds, of all the threads together."""

    running: float = 0
    queued: float = 0

    def since(self, before: "CoreTime") -> "CoreTime":
        return CoreTime(self.running - before.running, self.queued - before.queued)

    def step_queuing(self, seconds: float, stepping: float) -> float | None:
        """Returns the most of a step that can have been queuing, if the steps compete for cores.

        This was spent in a loop of that many `seconds`, of which `stepping` were in its steps.
        A step that only sleeps may wake late, so it must have run for about as long as it queued.
        """
        if not stepping or min(self) / seconds * stepping / seconds < _NOTABLE:
            return None
        return min(_MOST, self.queued / stepping)


def core_time_of(pid: int) -> CoreTime:
    running = queued = 0
    with suppress(OSError):  # it may just have ended
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(OSError):
                own = (thread / "schedstat").read_bytes().split()
                running, queued = running + int(own[0]), queued + int(own[1])
    return CoreTime(running / 1e9, queued / 1e9)
