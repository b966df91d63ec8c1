"""The workers of one command, which live and end together."""

import math
import select
import signal
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from dbthroughput.compat import Self
from dbthroughput.errors import Error
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Message, Warned
from dbthroughput.system.worker import Worker

_POLL_MILLISECONDS = 100
_SECONDS_TO_EXIT = 1


class WorkerPool:
    """A worker for each request, which calls `job` ("module:function") with it and its channel.

    The function's `request` parameter has the request's type. It may send any of `replies`.
    Leaving the context ends the processes and removes their temporary files, however they ended.
    An error that leaves it takes the workers' warnings along.
    """

    def __init__(
        self,
        job: str,
        requests: Sequence[Message],
        replies: Any,
        descriptors: Sequence[int] = (),
        python: str | None = None,
    ) -> None:
        self.workers: list[Worker] = []
        self.warnings: dict[str, Notice] = {}  # by code
        self._job = job
        self._requests = requests
        self._replies = replies | Warned
        self._descriptors = descriptors
        self._python = python

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Children inherit the mask: Ctrl-C reaches the whole group, but is ours to act on.
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
            try:
                scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dbthroughput-"))
                stack.callback(self._dismiss)
                for request in self._requests:
                    self.workers.append(Worker(scratch, self._descriptors, self._python))
                    self.workers[-1].send(self._job)
                    self.workers[-1].send(request)
            except OSError as error:
                raise Error(f"cannot start a worker: {error}") from error
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, Error):
            error.warnings = tuple(dict.fromkeys([*error.warnings, *self.warnings.values()]))
        self._cleanup.close()

    @property
    def finished(self) -> bool:
        return all(worker.finished for worker in self.workers)

    def receive(self, seconds: float = math.inf) -> Iterator[tuple[int, Message]]:
        """Gives each message with its worker's index, or waits briefly. Raises a job's error."""
        quiet = True
        waiting = select.poll()
        for index, worker in enumerate(self.workers):
            if worker.finished:
                continue
            waiting.register(worker.channel.connection, select.POLLIN)
            message = worker.poll(self._replies)
            quiet = quiet and message is None and not worker.finished
            if isinstance(message, Warned):
                self.warnings[message.notice.code] = message.notice
            elif message is not None:
                yield index, message
        if quiet:
            waiting.poll(min(_POLL_MILLISECONDS, 1000 * seconds))

    def _dismiss(self) -> None:
        # Asked first and killed only then: a killed LMDB reader leaves its lock behind.
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        with ExitStack() as stack:
            for worker in self.workers:
                stack.callback(worker.reap, 0)  # even if the waiting is interrupted
                worker.ask_to_stop()
                worker.channel.connection.close()
            for worker in self.workers:
                worker.reap(deadline)
