"""Runs a job in a fresh process, so that an engine that crashes or hangs cannot take us along."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Self

from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.system.channel import Channel, Message

_POLL_SECONDS = 0.25
_EXIT_SECONDS = 5


class WorkerDied(Error):
    """The worker ended without its last message."""

    def __init__(self, status: int) -> None:
        # These are what an engine dies of when it trusts a damaged file.
        self.crashed = -status in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
        if status >= 0:
            how = f"exited with status {status} before it had finished"
        else:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-status, f'signal {-status}')}"
        super().__init__(f"the worker process {how}")


class Worker:
    """A child process that calls `job` ("module:function") with `request` and its channel.

    Leaving the context ends the process and removes its temporary files, however it ended.
    """

    def __init__(self, job: str, request: Message) -> None:
        self._order = {"job": job, "request": request}
        self._finished = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dbthroughput-"))
            ours, theirs = socket.socketpair()
            self._channel = Channel(ours)
            stack.callback(self._channel.close)
            # The child inherits the mask: Ctrl-C reaches the whole group, but is ours to act on.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                with theirs:
                    self._process = _spawn(theirs.fileno(), scratch)
                stack.callback(self._end_process)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            with suppress(ConnectionError):  # `messages` reports a worker that died at birth
                self._channel.send(self._order)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def messages(self, timeout: float = float("inf")) -> Iterator[Message]:
        """What the job sends, until it returns. Raises the job's error, or TimeoutError."""
        deadline = time.monotonic() + timeout
        while not self._finished:
            message = self._receive(deadline)
            if "end" not in message:
                yield message
                continue
            self._finished = True
            if error := message["end"]:
                if "path" in error:
                    raise DatabaseError(error["path"], error["cause"])
                raise (UsageError if error["usage"] else Error)(error["cause"])

    def ask_to_stop(self) -> None:
        self._process.terminate()

    def _receive(self, deadline: float) -> Message:
        while time.monotonic() < deadline:
            # Polled, because a process that the job forked can hold the socket open.
            exited = self._process.poll() is not None
            try:
                message = self._channel.receive(_POLL_SECONDS)
            except TimeoutError:
                if not exited:
                    continue
                message = None
            if message is not None:
                return message
            self._finished = True
            self._end_process()
            raise WorkerDied(self._process.returncode)
        raise TimeoutError

    def _end_process(self) -> None:
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS if self._finished else 0)
        finally:
            self._process.kill()
            self._process.wait()


def _spawn(descriptor: int, scratch: str) -> "subprocess.Popen[bytes]":
    # -P and PYTHONPATH: import what we import, not a database folder called "lmdb".
    environment = {**os.environ, "TMPDIR": scratch, "PYTHONPATH": os.pathsep.join(sys.path)}
    module = "dbthroughput.system.worker_main"
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, str(descriptor), str(os.getpid())],
        stdin=subprocess.DEVNULL,
        stdout=2,  # a plug-in's print must not land in our results
        env=environment,
        pass_fds=[descriptor],
    )
