"""Has the kernel pause a job at each system call that would change a file, and tell us of it.

This is seccomp's user notification. It needs no privilege, covers every program that the job
starts, in any language, and leaves all other calls alone, opening a file for reading among them.
"""

import ctypes
import errno
import fcntl
import os
import re
import socket
import struct
import time
from contextlib import suppress
from typing import Literal, NamedTuple

from dbthroughput.errors import Error
from dbthroughput.training.files import notifications

Action = Literal["open", "truncate", "create", "remove", "rmdir", "rename", "set attributes"]

# For each call: its number on x86-64 and on ARM64, what it does, and a letter for each argument.
# `p` is a path, and `d` the descriptor that it starts from, or that stands in its place. `f` is the
# flags, `F` points to them, `a` points to a socket's address, and `s` is a hard link's source.
_CALLS: dict[str, tuple[int, int | None, Action, str]] = {
    "openat": (257, 56, "open", "dpf"),
    "open": (2, None, "open", "pf"),
    "openat2": (437, 437, "open", "dpF"),
    "creat": (85, None, "open", "p"),
    "truncate": (76, 45, "truncate", "p"),
    "mkdir": (83, None, "create", "p"),
    "mkdirat": (258, 34, "create", "dp"),
    "mknod": (133, None, "create", "p"),
    "mknodat": (259, 33, "create", "dp"),
    "link": (86, None, "create", "sp"),
    "linkat": (265, 37, "create", "-sdp"),
    "symlink": (88, None, "create", "-p"),
    "symlinkat": (266, 36, "create", "-dp"),
    "bind": (49, 200, "create", "-a"),
    "unlink": (87, None, "remove", "p"),
    "unlinkat": (263, 35, "remove", "dpf"),
    "rmdir": (84, None, "rmdir", "p"),
    "rename": (82, None, "rename", "pp"),
    "renameat": (264, 38, "rename", "dpdp"),
    "renameat2": (316, 276, "rename", "dpdpf"),
    "chmod": (90, None, "set attributes", "p"),
    "fchmod": (91, 52, "set attributes", "d"),
    "fchmodat": (268, 53, "set attributes", "dp"),
    "fchmodat2": (452, 452, "set attributes", "dp"),
    "chown": (92, None, "set attributes", "p"),
    "lchown": (94, None, "set attributes", "p"),
    "fchown": (93, 55, "set attributes", "d"),
    "fchownat": (260, 54, "set attributes", "dp"),
    "utime": (132, None, "set attributes", "p"),
    "utimes": (235, None, "set attributes", "p"),
    "futimesat": (261, None, "set attributes", "dp"),
    "utimensat": (280, 88, "set attributes", "dp"),
}
# For each CPU: its column above, its name in a filter, and the number of `seccomp` itself.
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_OLDEST_KERNEL = (5, 5)  # it can let a paused call go on

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_AT_FDCWD, _AT_REMOVEDIR, _LONGEST_PATH = -100, 0x200, 4096
# From linux/filter.h and linux/seccomp.h.
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1

_COLUMN, _ARCHITECTURE, _SECCOMP = _MACHINES.get(os.uname().machine, (0, 0, 0))
_BY_NUMBER = {own: x[2:] for x in _CALLS.values() if (own := x[:2][_COLUMN])}


class _Places(NamedTuple):
    """Which arguments of a call for shared memory hold a name that exists, a new one, and flags."""

    old: int | None = None
    new: int | None = None
    flags: int | None = None


def _places_of(action: Action, letters: str) -> _Places | None:
    if action == "remove":
        return _Places(old=letters.index("p"))
    if "s" in letters:  # `sem_open` prepares a lock under another name
        return _Places(old=letters.index("s"), new=letters.index("p"))
    if action == "open" and "f" in letters:
        return _Places(new=letters.index("p"), flags=letters.index("f"))
    return None


_OF_SHARED_MEMORY = {x: places for x, call in _BY_NUMBER.items() if (places := _places_of(*call))}


class Call(NamedTuple):
    """A paused call. Its paths are absolute, as the thread that made it sees them."""

    id: int
    thread: int
    action: Action
    paths: list[str]
    flags: int
    heard_ns: int


def pause_file_calls() -> int:
    """Puts this thread, and the processes that it starts, under the filter.

    Returns the descriptor on which their calls arrive. Once that is closed, the calls fail.
    """
    system = os.uname()
    release = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if release < _OLDEST_KERNEL or not _SECCOMP:
        raise _unavailable(f"that needs Linux 5.5 on x86-64 or ARM64, and this is {system.release}")
    libc, steps = ctypes.CDLL(None, use_errno=True), _filter()
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    # Without the first flag, older kernels slow a filtered process down against Spectre. The last
    # one, from Linux 5.19, keeps a signal from interrupting a call that we are working on.
    flags = _SPEC_ALLOW | _NEW_LISTENER | _WAIT_KILLABLE_RECV * (release >= (5, 19))
    listener: int = libc.syscall(*map(ctypes.c_long, (_SECCOMP, _SET_MODE_FILTER, flags)), program)
    if listener < 0:
        raise _unavailable(
            f"the kernel refused a seccomp filter: {os.strerror(ctypes.get_errno())}"
        )
    with suppress(OSError):  # from Linux 6.6, we answer on the caller's core, which is quicker
        fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    return listener


def receive(listener: int, connection: int, own_memory: set[str]) -> Call | None:
    """Returns the next paused call, or None once the job has ended or `connection` has hung up.

    The shared memory that the job makes and removes is only noted in `own_memory`. Raises OSError,
    after failing the call, if we may not read the thread's memory.
    """
    if not (received := notifications.receive(listener, connection, _OF_SHARED_MEMORY, own_memory)):
        return None
    heard_ns, (identity, thread, number, arguments) = time.monotonic_ns(), received
    action, letters = _BY_NUMBER[number]
    try:
        paths, flags = _decoded(thread, letters, arguments)
    except PermissionError:
        notifications.answer(listener, identity, errno.EPERM)
        raise
    except (OSError, OverflowError):  # a bad address or descriptor, which the kernel will refuse
        paths, flags = [], 0
    if action == "remove" and flags and flags & _AT_REMOVEDIR:
        action = "rmdir"
    usual = os.O_WRONLY | os.O_CREAT | os.O_TRUNC if action == "open" else 0  # those of `creat`
    return Call(identity, thread, action, paths, usual if flags is None else flags, heard_ns)


def _filter() -> list[tuple[int, int, int, int]]:
    """Returns the BPF program. A step has a code, two jumps for true and false, and a value."""
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    steps = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), allow, (_LOAD, 0, 0, 0)]
    for number, (action, letters) in _BY_NUMBER.items():
        own = [notify]
        if action == "open" and "f" in letters:
            flags = (_LOAD, 0, 0, 16 + 8 * letters.index("f"))
            own = [flags, (_IF_ANY_BIT, 0, 1, _WRITING), notify, allow]
        steps += [(_IF_EQUAL, 0, len(own), number), *own]
    return [*steps, allow]


def _decoded(thread: int, letters: str, arguments: list[int]) -> tuple[list[str], int | None]:
    paths, flags, start = [], None, _AT_FDCWD
    for letter, value in zip(letters, arguments, strict=False):
        if letter == "p":
            paths.append(_absolute(thread, start, _read(thread, value) if value else b""))
        elif letter == "d":
            start = ctypes.c_int(value).value
        elif letter == "f":
            flags = value & 0xFFFFFFFF
        elif letter == "F":
            (flags,) = struct.unpack_from("Q", _read(thread, value))
        elif letter == "a":
            family, name = struct.unpack_from("H108s", _read(thread, value).ljust(110))
            if family == socket.AF_UNIX and name[0]:
                paths.append(_absolute(thread, start, name))
    return [_absolute(thread, start, b"")] if letters == "d" else paths, flags


def _read(thread: int, address: int) -> bytes:
    """Returns as much of its memory as a path can take, or as is mapped there."""
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, _LONGEST_PATH, address)
    finally:
        os.close(memory)


def _absolute(thread: int, start: int, text: bytes) -> str:
    name = os.fsdecode(text.partition(b"\0")[0])
    if name.startswith("/"):
        return name
    link = "cwd" if start == _AT_FDCWD else f"fd/{start}"
    folder = os.readlink(f"/proc/{thread}/{link}")  # noqa: PTH115
    return f"{folder}/{name}" if name else folder


def _unavailable(reason: str) -> Error:
    return Error(
        f"--job: we could not undo what the job writes, since {reason}. Use watch or --loader, or "
        "in a copy of your files that you can spare, give --keep-writes"
    )
