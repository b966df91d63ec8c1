"""Asks whether some process holds a lock file, without taking or disturbing the lock."""

import fcntl
import os
import re
import struct
from contextlib import suppress
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def is_held(lock_file: Path) -> bool:
    """Whether a process has locked the file, or its first byte. False if we may not look."""
    try:
        # Closing any descriptor of a file drops all this process's locks on it.
        if _is_open_here(status := lock_file.stat()) or _has_flock(status):
            return True
        descriptor = os.open(lock_file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
            answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, question)
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def _has_flock(file: os.stat_result) -> bool:
    """fcntl does not see these locks, and asking with flock would take one."""
    major, minor = os.major(file.st_dev), os.minor(file.st_dev)
    # On btrfs and overlayfs, the list has another device number than stat gives.
    device = f"{major:02x}:{minor:02x}" if major else r"\w+:\w+"
    with suppress(OSError):
        listed = Path("/proc/locks").read_text()
        return bool(re.search(rf"FLOCK .* {device}:{file.st_ino} ", listed))
    return False


def _is_open_here(file: os.stat_result) -> bool:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if os.path.samestat(file, descriptor.stat()):
                return True
    return False
