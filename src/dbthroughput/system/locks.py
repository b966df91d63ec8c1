"""Asks whether some process holds a lock file, without disturbing that lock."""

import fcntl
import os
import struct
from contextlib import suppress
from pathlib import Path

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, pid


def is_held(lock_file: Path) -> bool:
    """Whether a process has locked the file, or its first byte. False if we may not look."""
    try:
        # Closing any descriptor of a file drops all this process's locks on it.
        if is_open_here(lock_file.stat()):
            return True
        descriptor = os.open(lock_file, os.O_RDONLY | os.O_NONBLOCK)
        try:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
            answer = fcntl.fcntl(descriptor, fcntl.F_GETLK, question)
            # fcntl does not see goleveldb's kind of lock, and flock can only ask by trying.
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    except OSError:
        return False
    return bool(_FLOCK.unpack(answer)[0] != fcntl.F_UNLCK)


def is_open_here(file: os.stat_result) -> bool:
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if os.path.samestat(file, descriptor.stat()):
                return True
    return False
