"""Facts about this machine that bear on a measurement."""

import os
import re
import sys
from pathlib import Path
from typing import Any

from dbthroughput.system import limits


def describe_machine(file_system: str | None) -> dict[str, Any]:
    system = os.uname()
    return {
        "cpu": _cpu_model() or system.machine,
        "cpu_count": limits.cpu_count(len(os.sched_getaffinity(0)), limits.cpu_limit()),
        "cpu_limit": limits.cpu_limit(),
        "architecture": system.machine,
        "memory_bytes": limits.memory_bytes(),
        "memory_limit": limits.memory_limit(),
        "kernel": system.release,
        "file_system": file_system,
        "python": sys.version.split()[0],
    }


def _cpu_model() -> str | None:
    with Path("/proc/cpuinfo").open() as lines:
        models = (line for line in lines if line.startswith("model name"))
        return next(models, "").partition(":")[2].strip() or None


def file_system_of(path: Path) -> str | None:
    descriptor = os.open(path, os.O_PATH)
    try:
        details = Path(f"/proc/self/fdinfo/{descriptor}").read_bytes()
    finally:
        os.close(descriptor)
    mount_id = re.search(rb"mnt_id:\s*(\d+)", details)
    mounts = Path("/proc/self/mountinfo").read_bytes()
    mount = mount_id and re.search(rb"^%b .*? - (\S+)" % mount_id[1], mounts, re.MULTILINE)
    return os.fsdecode(mount[1]) if mount else None
