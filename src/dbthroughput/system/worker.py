"""Runs a job in a fresh process, so that an engine that crashes or hangs cannot take us along."""

import os
import signal
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import Any

from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.masking import masked
from dbthroughput.system.channel import Channel, Crashing, Ended, Message
from dbthroughput.system.interpreter import IGNORE_CURRENT_FOLDER

_SECONDS_TO_DIE = 5
_SECONDS_BETWEEN_LOOKS = 0.0005
_START = "import gc; gc.disable(); from dbthroughput.system.worker_main import main; main()"


class WorkerDied(Error):
    """The worker ended without its last message."""

    def __init__(self, status: int, part: int | None) -> None:
        self.part = part  # that it was reading
        # These are what an engine dies of when it trusts a damaged file.
        self.crashed = -status in (signal.SIGBUS, signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
        self.killed = -status == signal.SIGKILL
        if status >= 0:
            how = f"exited with status {status} before it had finished"
        else:
            names = {number.value: number.name for number in signal.Signals}
            how = f"was killed by {names.get(-status, f'signal {-status}')}"
        super().__init__(f"the worker process {how}")


class Worker:
    """A child process with `scratch` as its temporary folder, which inherits `descriptors`.

    It imports what we import, unless it is to run on another `python`.
    """

    def __init__(self, scratch: str, descriptors: Sequence[int], python: str | None) -> None:
        self.finished = False
        ours, theirs = socket.socketpair()
        self.channel = Channel(ours)
        environment = {**os.environ, "TMPDIR": scratch}
        if python is None:
            environment["PYTHONPATH"] = os.pathsep.join(sys.path)
        command = [python or sys.executable, "-c", IGNORE_CURRENT_FOLDER + _START]
        with theirs:
            self._process = Popen(
                [*command, str(theirs.fileno()), str(os.getpid())],
                stdin=DEVNULL,
                stdout=2,  # a plug-in's print must not land in our results
                env=environment,
                pass_fds=[theirs.fileno(), *descriptors],
            )

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `poll` will say why it is gone
            self.channel.send(message)

    def poll(self, expected: Any) -> Message | None:
        """Returns the next message, if one has come. Raises the job's error."""
        # Not left to the socket, which a process that the job forked can hold open.
        exited = self._process.poll() is not None
        try:
            message = self.channel.receive(expected | Ended | Crashing, wait=False)
        except BlockingIOError:
            if not exited:
                return None
            message = None
        if isinstance(message, Message) and not isinstance(message, Ended | Crashing):
            return message
        self.finished = True
        if not isinstance(message, Ended):
            self.reap(time.monotonic() + _SECONDS_TO_DIE)
            status = self._process.poll()
            raise WorkerDied(
                -signal.SIGKILL if status is None else status, message and message.part
            )
        if message.cause is None:
            return None
        error = (UsageError if message.is_usage else Error)(message.cause)
        if message.path is not None:
            error = DatabaseError(message.path, message.cause)
        if message.notes:
            vars(error)["__notes__"] = list(map(masked, message.notes))
        raise error

    def ask_to_stop(self) -> None:
        if not self.finished:
            self._process.terminate()

    def reap(self, deadline: float) -> None:
        """Wait for the process to end, and kill it at `deadline`."""
        # Popen's own timed wait doubles its pauses, and so oversleeps the end of every run.
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._process.kill()
        # Not for ever: Ctrl-C inside `poll` can leave Popen's own lock taken.
        with suppress(TimeoutExpired):
            self._process.wait(_SECONDS_TO_DIE)
