"""py-spy, which sees native frames. It is attached just for the loop, to keep set-up out."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from dbthroughput.errors import Error
from dbthroughput.measure.profilers import Profile
from dbthroughput.system.process import die_with_parent, let_children_trace_us

_EMPTY = {
    "raw": "",
    "flamegraph": '<svg xmlns="http://www.w3.org/2000/svg"><text y="20">No samples</text></svg>\n',
    "speedscope": json.dumps(
        {
            "$schema": "https://www.speedscope.app/file-format-schema.json",
            "shared": {"frames": []},
            "profiles": [],
        }
    ),
}


def record(work: Callable[[], None], output_format: str) -> Profile:
    let_children_trace_us()
    with tempfile.TemporaryDirectory() as folder:
        output, log = Path(folder, "profile"), Path(folder, "log")
        # Without --idle, time spent waiting for storage would not show.
        command = ["py-spy", "record", "--native", "--idle", "--pid", str(os.getpid())]
        with (
            log.open("wb") as log_file,
            subprocess.Popen(
                [*command, "--format", output_format, "--output", output.name],
                executable=_executable(),
                cwd=folder,  # keeps paths out of the command, which is the flame graph's title
                stdout=subprocess.PIPE,
                stderr=log_file,
                process_group=0,
                preexec_fn=partial(_prepare_child, os.getpid()),
            ) as spy,
        ):
            assert spy.stdout
            try:
                if not any(b"Sampling process" in line for line in spy.stdout):
                    raise _failure("could not attach, which needs permission to ptrace", log)
                work()
            finally:
                spy.send_signal(signal.SIGINT)
                report = spy.stdout.read()
        samples = re.search(rb"Samples: (\d+)", report)
        if samples and int(samples[1]):
            return Profile(output.read_bytes(), sampled=True)
        # With no samples it may fail to draw, or not yet have been ready for the signal.
        if samples or spy.returncode == -signal.SIGINT or b"No stack counts" in log.read_bytes():
            return Profile(_EMPTY[output_format].encode(), sampled=False)
        raise _failure("failed", log)


def _prepare_child(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})


def _executable() -> str:
    # The environment's own scripts come first: it may not be activated.
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user")]
    if found := shutil.which("py-spy", path=os.pathsep.join([*folders, *os.get_exec_path()])):
        return str(Path(found).absolute())
    raise Error(f"py-spy is not installed; run: {sys.executable} -m pip install py-spy")


def _failure(what: str, log: Path) -> Error:
    return Error(f"py-spy {what}: {' '.join(log.read_text(errors='replace').split())}")
