"""Watches a command's memory from outside."""

import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from harness import DBTHROUGHPUT


def peak_mb(*arguments: object) -> float:
    """The most that the command and its workers hold: anonymous memory, and shared files once."""
    peak = 0
    with subprocess.Popen(
        [DBTHROUGHPUT, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        while process.poll() is None:
            with suppress(OSError):  # a process may just have ended
                peak = max(peak, _held_by(process.pid))
            time.sleep(0.005)
    if process.returncode:
        raise SystemExit(f"this run failed: {arguments}")
    return peak / 1e6


def _held_by(pid: int) -> int:
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    status = "".join(Path(f"/proc/{each}/status").read_text() for each in [pid, *children])
    private = 1024 * sum(map(int, re.findall(r"RssAnon:\s*(\d+)", status)))
    files = [file for file in Path(f"/proc/{pid}/fd").iterdir() if "memfd:" in str(file.readlink())]
    return private + sum(file.stat().st_size for file in files)
