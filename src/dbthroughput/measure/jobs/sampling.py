"""Looks at a job that is already running, by sampling its stacks with py-spy."""

import json
import math
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.jobs.streams import Stream, StreamFacts
from dbthroughput.measure.profilers.py_spy import find_py_spy
from dbthroughput.system.family import is_alive

_RATE = 97  # a prime, so that it does not keep time with the steps
_LOADERS = re.compile(r"(torch/utils/data/dataloader|accelerate/data_loader)\.py$")
_VALIDATING = re.compile(r"(^|_)(val|valid|validate|validation|eval|evaluate|evaluation)(_|$)")


class _Frame(NamedTuple):
    name: str
    file: str
    line: int


def sample_streams(
    pid: int, seconds: float, fetch: str | None, meanwhile: Callable[[], None]
) -> dict[int, list[Stream]]:
    """Returns those of each process that was seen to fetch. The job is never paused."""
    if not is_alive(pid):
        raise UsageError(f"--pid: there is no process {pid}")
    _require_permission(pid)
    with tempfile.TemporaryDirectory(prefix="dbthroughput-") as folder:
        words = ["record", "--pid", str(pid), "--subprocesses", "--idle", "--nonblocking"]
        words += ["--full-filenames", "--rate", str(_RATE), "--duration", str(math.ceil(seconds))]
        words += ["--format", "speedscope", "--output", str(output := Path(folder, "samples"))]
        with (
            Path(folder, "log").open("w+", errors="replace") as log,
            subprocess.Popen([find_py_spy(), *words], stdout=log, stderr=log) as spy,
        ):
            try:
                while spy.poll() is None:
                    meanwhile()
            finally:
                spy.kill()
            if not (output.exists() and output.stat().st_size):
                log.seek(0)
                raise Error(
                    f"py-spy could not sample process {pid}: {' '.join(log.read().split())}"
                )
        content = json.loads(output.read_bytes())
    frames = [
        _Frame(x["name"].rpartition(".")[2], x["file"] or "", x["line"] or 0)
        for x in content["shared"]["frames"]
    ]
    found = {}
    for profile in content["profiles"]:
        # A main thread has the number of its process.
        if thread := re.match(r"Process (\d+) Thread (?:\1\b|.*MainThread)", profile["name"]):
            stacks = [[frames[index] for index in sample] for sample in profile["samples"]]
            found[int(thread[1])] = _streams_of(stacks, fetch)
    return {own: streams for own, streams in found.items() if streams}


def rank_of(pid: int) -> int | None:
    with suppress(OSError):
        if rank := re.search(rb"(?:^|\0)RANK=(\d+)", Path(f"/proc/{pid}/environ").read_bytes()):
            return int(rank[1])
    return None


def _streams_of(stacks: Sequence[Sequence[_Frame]], fetch: str | None) -> list[Stream]:
    """A stack shows no autograd, so validation is known by the names of its functions."""
    source, _, name = (fetch or "").rpartition(":")
    ending = Path(source).name if source.endswith(".py") else source.replace(".", "/") + ".py"

    def is_fetching(frame: _Frame) -> bool:
        if fetch and frame.name == name.rpartition(".")[2] and frame.file.endswith(ending):
            return True
        return frame.name in ("__next__", "__iter__") and bool(_LOADERS.search(frame.file))

    blocked, stepping = Counter[tuple[bool, _Frame]](), Counter[bool]()
    for stack in filter(None, stacks):
        if any(frame.name == "_worker_loop" for frame in stack):
            return []
        depth = next((at for at, frame in enumerate(stack) if is_fetching(frame)), None)
        is_training = not any(_VALIDATING.search(frame.name) for frame in stack[:depth])
        if depth is None:
            stepping[is_training] += 1
        else:
            own = [frame for frame in stack[:depth] if "-packages/" not in frame.file]
            blocked[is_training, (own or stack)[-1]._replace(name="")] += 1
    streams = []
    for (is_training, frame), count in blocked.most_common():
        facts = StreamFacts(
            file=frame.file, line=frame.line, name=name or "DataLoader", has_grad=is_training
        )
        # Without counts of batches, the loaders of one role share its steps as if they took turns.
        stream = Stream(facts, blocked_ns=count * 10**9 // _RATE, learning_steps=is_training)
        stream.open_step_ns = stepping.pop(is_training, 0) * 10**9 // _RATE
        streams.append(stream)
    return streams


def _require_permission(pid: int) -> None:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        scope = Path("/proc/sys/kernel/yama/ptrace_scope")
        cause = "it needs the capability SYS_PTRACE"
        if Path(f"/proc/{pid}").stat().st_uid != os.geteuid():
            cause = "it is another user's"
        elif scope.exists() and (level := scope.read_text().strip()) != "0":
            cause = f"kernel.yama.ptrace_scope is {level}"
        raise Error(
            f"--pid: we may not read the memory of process {pid}, since {cause}; use sudo, and "
            "start a container with --cap-add SYS_PTRACE"
        ) from None
