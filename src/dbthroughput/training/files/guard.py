"""Stands between the scripts of one command and the user's files, and puts those back at the end.

A script is started under the filter of `file_calls.py`. A thread of the command then hears of each
change before it happens, and tells the journal.
"""

import errno
import getpass
import os
import select
import socket
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dbthroughput import notices
from dbthroughput.notices import Notice
from dbthroughput.training.files import file_calls, notifications
from dbthroughput.training.files.file_calls import Call
from dbthroughput.training.files.journal import Entry, Journal

Process = TypeVar("Process")

_SHARED_MEMORY, _NO_FILES = "/dev/shm/", ("/dev/", "/proc/", "/sys/")
_NEW_ONLY = os.O_CREAT | os.O_EXCL
_SECONDS_BETWEEN_EVENTS = 0.05
_SLICE_NS, _ANY_THREAD = 100_000_000, 0
_MOST_JOBS = 1000  # before Linux 5.8, we do not hear that one has ended
_NO_REPLACE = 1  # a flag of renameat2
# The libraries that write these survive being killed, and filling them again takes minutes. Each
# has its variable, and its usual place.
_CACHES = {
    "HF_HOME": "{cache}/huggingface",
    "HF_HUB_CACHE": "{cache}/huggingface/hub",
    "HF_DATASETS_CACHE": "{cache}/huggingface/datasets",
    "TORCH_HOME": "{cache}/torch",
    "TORCHINDUCTOR_CACHE_DIR": "{temporary}/torchinductor_{user}",
    "TRITON_CACHE_DIR": "~/.triton",
    "CUDA_CACHE_PATH": "~/.nv",
    "MPLCONFIGDIR": "{cache}/matplotlib",
}


def start_guarded(start: Callable[[], Process], connection: int, scratch: str) -> Process:
    """Starts a process under the guard that has this `connection`. `scratch` is left unguarded."""

    def in_a_thread() -> Process:  # the filter stays on its thread for good
        listener = file_calls.pause_file_calls()
        with socket.socket(fileno=os.dup(connection)) as guard:
            socket.send_fds(guard, [os.fsencode(scratch)], [listener])
        os.close(listener)
        return start()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(in_a_thread).result()


class Guard:
    """Keeps a job's files. It lives in the job's ancestor, whom Yama lets read its memory."""

    def __init__(self) -> None:
        self._journal, self._lock = Journal(), threading.Lock()
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._unguarded: tuple[str, ...] = ()
        self._shared_memory: set[str] = set()
        self._real_folders: dict[str, Path] = {}
        self._caches = _cache_folders()
        self._prepared: dict[Entry, int] = {}  # with the time of its last change
        self._warnings: dict[str, Notice] = {}  # by code
        self._held_ns: dict[int, Counter[int]] = defaultdict(Counter)  # by slice, and thread
        # Ctrl-C is raised only in the main thread, so it cannot cut the work of these short.
        self._threads = ThreadPoolExecutor(2, "guard")
        self._serving = self._threads.submit(self._serve)

    @property
    def connection(self) -> int:
        """The descriptor for `start_guarded`."""
        return self._outbox.fileno()

    def irreversible(self) -> list[Path]:
        """Returns the files whose changes so far cannot be undone."""
        with self._lock:
            return list(self._journal.irreversible())

    def note_set_up(self, ended_ns: int) -> None:
        """Notes the end of a set-up. Files that were finished by then count as prepared data."""
        with self._lock:
            self._journal.read_events()
            self._prepared = {
                entry: entry.changed_ns
                for entry in self._journal.entries.values()
                if entry.origin is None and entry.changed_ns < ended_ns and not entry.writers
            }

    def held_up(self, since_ns: int, until_ns: int) -> int:
        """Returns for how long we paused the job in that time, to keep its files.

        Its threads run side by side, so in each slice of the time only the worst one counts.
        """
        with self._lock:
            slices = map(self._held_ns.get, range(since_ns // _SLICE_NS + 1, until_ns // _SLICE_NS))
            return sum(max(each.values()) for each in slices if each)

    @property
    def has_prepared_files(self) -> bool:
        return bool(self._prepared)

    def reset(self, keeps_prepared: bool) -> None:
        """Puts the files back for another start."""
        self._prepared = self._prepared if keeps_prepared else {}

        def spares(path: Path, entry: Entry) -> bool:
            is_prepared = self._prepared.get(entry) == entry.changed_ns
            return is_prepared or self._is_cached(path)

        def undo() -> None:
            with self._lock:
                self._journal.undo(spares, is_over=False)

        self._threads.submit(undo).result()

    def close(self) -> list[Notice]:
        """Puts the files back, once the scripts have ended. Returns what is not as it was."""
        self._outbox.shutdown(socket.SHUT_RDWR)
        try:
            return self._serving.result()
        finally:
            self._threads.shutdown()
            self._outbox.close()

    def _is_cached(self, path: Path) -> bool:
        is_compiled = "__pycache__" in path.parts and "-packages/" in str(path)
        return is_compiled or _is_in(path, self._caches)

    def _serve(self) -> list[Notice]:
        answering = ThreadPoolExecutor(_MOST_JOBS, "guard")
        try:
            jobs = [answering.submit(self._answer_all, each) for each in self._listeners()]
        finally:
            self._inbox.shutdown(socket.SHUT_RDWR)
            answering.shutdown()
            self._inbox.close()
            for name in self._shared_memory:
                Path(name).unlink(missing_ok=True)
            with self._lock:
                self._journal.undo(lambda path, _: self._is_cached(path), is_over=True)
                warnings = self._journal.close()
        for job in jobs:
            job.result()
        return [*self._warnings.values(), *warnings]

    def _listeners(self) -> Iterator[int]:
        """Yields the descriptor of each new job, and reads the journal's events meanwhile."""
        # A library's caller may exit without closing us, and Python would wait for this thread.
        while threading.main_thread().is_alive():
            with self._lock:
                self._journal.read_events()
            if _is_readable(self._inbox.fileno(), _SECONDS_BETWEEN_EVENTS):
                scratch, received, *_ = socket.recv_fds(self._inbox, 4096, 1)
                if not received:
                    return
                os.set_inheritable(received[0], False)
                self._unguarded += (f"{os.fsdecode(scratch)}/",)
                yield received[0]

    def _answer_all(self, listener: int) -> None:
        with open(listener, "rb", 0):  # once it is closed, a process that is left changes no name
            while True:
                try:
                    call = file_calls.receive(listener, self._inbox.fileno(), self._shared_memory)
                except PermissionError:
                    self._warn(notices.WRITES_REFUSED)
                    continue
                if not call:
                    return
                with self._lock:
                    self._answer(listener, call)

    def _answer(self, listener: int, call: Call) -> None:
        try:
            outcome = None if self._is_harmless(call) else self._carry_out(call)
        except OSError as error:  # what we cannot keep, the job may not change
            outcome = error.errno or errno.EIO
        took, held = time.monotonic_ns() - call.heard_ns, self._held_ns[call.heard_ns // _SLICE_NS]
        held[call.thread] += took
        if _is_readable(listener):  # another thread has waited behind this one
            held[_ANY_THREAD] += took
        notifications.answer(listener, call.id, outcome)

    def _warn(self, notice: Notice) -> None:
        self._warnings.setdefault(notice.code, notice)

    def _is_harmless(self, call: Call) -> bool:
        """Returns whether the call touches no file of the user's."""
        is_own_memory = len(call.paths) == 1 and call.paths[0] in self._shared_memory
        return is_own_memory or all(map(self._is_no_users_file, call.paths))

    def _is_no_users_file(self, path: str) -> bool:
        is_special = path.startswith(_NO_FILES) and not path.startswith(_SHARED_MEMORY)
        return is_special or path.startswith(self._unguarded) or not path.startswith("/")

    def _real_folder(self, thread: int, path: str) -> Path | None:
        """Returns None if the thread means another folder by that name, as in a container.

        Raises the OSError that the kernel would, if the folder cannot be reached.
        """
        name = path.rstrip("/").rpartition("/")[0] + "/"
        theirs = os.stat(f"/proc/{thread}/root{name}")  # noqa: PTH116
        for is_fresh in (False, True):
            if is_fresh:  # that costs more than all else
                self._real_folders[name] = Path(os.path.realpath(name))
            with suppress(KeyError, OSError):
                if os.path.samestat(theirs, (real := self._real_folders[name]).lstat()):
                    return real
        return None

    def _carry_out(self, call: Call) -> int | None:
        """Returns 0 if we have done it in the job's place, and None if the kernel is to."""
        journal, folders = self._journal, [self._real_folder(call.thread, x) for x in call.paths]
        if None in folders:
            self._warn(notices.NOT_UNDONE_ELSEWHERE.format(file=call.paths[-1]))
            return None
        paths = [x / _name_in(y) for x, y in zip(folders, call.paths, strict=True) if x]
        named = paths[0]
        is_exclusive = call.action == "open" and call.flags & _NEW_ONLY == _NEW_ONLY
        follows = call.action in ("open", "truncate", "set attributes") and not is_exclusive
        if named.name == ".." or (follows and named.is_symlink()):
            paths[0] = Path(os.path.realpath(named))
        if all(self._is_no_users_file(str(path)) for path in paths):
            return None
        is_moving = call.action == "rename" and journal.stash.lies_in(paths[0])
        if is_moving or any(map(journal.stash.holds, paths)):
            return errno.EACCES
        if call.action in ("rename", "remove", "rmdir"):  # a folder may get a link in its place
            self._real_folders.clear()
        journal.read_events()
        for name in self._shared_memory.intersection(call.paths):
            self._shared_memory.remove(name)
            journal.entries[Path(name)] = Entry(None)
        match call.action:
            case "open":
                journal.before_opening(paths[0], call.flags)
            case "truncate":
                journal.before_truncating(paths[0])
            case "create":
                journal.before_creating(paths[0])
            case "set attributes":
                for path in filter(os.path.lexists, {named, paths[0]}):  # a link, or its target
                    journal.before_setting_attributes(path)
            case "remove" | "rmdir":
                journal.remove(paths[0], as_a_folder=call.action == "rmdir")
                return 0
            case "rename" if call.flags & ~_NO_REPLACE:
                return errno.EINVAL  # as on a file system that cannot swap two names
            case "rename" if call.flags and os.path.lexists(paths[1]):
                return errno.EEXIST
            case "rename":
                journal.rename(*paths)
                return 0
        return None


def _is_readable(descriptor: int, seconds: float = 0) -> bool:
    (waiting := select.poll()).register(descriptor, select.POLLIN)
    return bool(waiting.poll(1000 * seconds))


def _name_in(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2]


def _is_in(path: Path, folders: Collection[Path]) -> bool:
    return any(map(path.is_relative_to, folders))


def _cache_folders() -> list[Path]:
    places = {"cache": os.environ.get("XDG_CACHE_HOME") or "~/.cache", "user": str(os.getuid())}
    with suppress(KeyError, OSError):  # a container's user may have no name
        places["user"] = getpass.getuser()
    places["temporary"] = tempfile.gettempdir()
    folders = (os.environ.get(name) or usual.format(**places) for name, usual in _CACHES.items())
    return [Path(os.path.realpath(os.path.expanduser(each))) for each in folders]  # noqa: PTH111
