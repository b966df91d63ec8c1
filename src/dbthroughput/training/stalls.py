"""Finds the line on which a loader stalls, by reading its stack from outside with py-spy.

The hook looks into too few batches to come by a rare stall, and a signal could cut the job's own
system call short. py-spy only reads the memory of the process.
"""

import json
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from dbthroughput.errors import Error
from dbthroughput.measure.profilers.py_spy import find_py_spy
from dbthroughput.system.descendants import descendants
from dbthroughput.training import hook
from dbthroughput.training.profile import Frame, Stack

_PAUSE_FOR_EACH_SECOND_OF_READING = 100
_LIBRARY = r"-packages/|/lib/python3[^/]*/|^<"


class StallSampler:
    def __init__(self, pid: int) -> None:
        self._pid, self._due, self._sampled_ns = pid, 0.0, 0
        self._stacks: list[tuple[Stack, bool]] = [((), False)]

    def sample(self, since_ns: int) -> list[tuple[Stack, bool, float]]:
        """Returns each stack that makes a batch, whether it is at work, and its share of seconds.

        Those are the seconds of this stall since the last call. Stacks are read only now and then,
        and one that cannot be read is empty.
        """
        now = time.monotonic_ns()
        seconds, self._sampled_ns = (now - max(since_ns, self._sampled_ns)) / 1e9, now
        if (start := time.monotonic()) >= self._due:
            stacks = [x for pid in [self._pid, *descendants(self._pid)] for x in _stacks_of(pid)]
            self._stacks = stacks or self._stacks  # the stall may just have ended
            self._due = start + _PAUSE_FOR_EACH_SECOND_OF_READING * (time.monotonic() - start)
        return [(*each, seconds) for each in self._stacks]


def _stacks_of(pid: int) -> list[tuple[Stack, bool]]:
    """Returns none where py-spy may not read the process, or does not know its Python."""
    threads = []
    with suppress(Error, OSError, ValueError, subprocess.TimeoutExpired):
        words = [find_py_spy(), "dump", "--nonblocking", "--json", "--pid", str(pid)]
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
        threads = json.loads(done.stdout)
    return [(stack, x["active"]) for x in threads if (stack := _under_the_profiler(x["frames"]))]


def _under_the_profiler(frames: list[dict[str, str]]) -> Stack:
    """Returns the frames that make a batch. py-spy gives the innermost first."""
    found: list[Frame] = []
    for frame in frames:
        file = frame["filename"]
        # Newer releases of py-spy put a method's class before its name.
        if frame["name"].rpartition(".")[2] == "around" and file.startswith(hook.__path__[0]):
            return tuple(reversed(found))
        if not file.startswith(hook.__path__[0]):
            name, is_users = f"{Path(file).stem}.{frame['name']}", not re.search(_LIBRARY, file)
            found.append(Frame(str(Path(file).absolute()), int(frame["line"]), name, is_users))
    return ()
