"""Messages between a command and its worker: one JSON object a line, on a socket of their own."""

import json
import socket
import threading
import time
from typing import Any

from dbthroughput.notice import Notice

Message = dict[str, Any]

_PROGRESS_SECONDS = 0.1


class Channel:
    """Any thread may send; one at a time may receive."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()
        self._sending = threading.Lock()
        self._progress_due = 0.0

    def send(self, message: Message) -> None:
        line = json.dumps(message).encode() + b"\n"
        with self._sending:
            self._connection.sendall(line, socket.MSG_NOSIGNAL)

    def warn(self, notice: Notice) -> None:
        """Sent at once, so that it outlives a crash."""
        self.send({"warning": vars(notice)})

    def send_progress(self, name: str, count: int) -> None:
        """Send `{name: count}`, unless progress was sent a moment ago."""
        if time.monotonic() >= self._progress_due:
            self.send({name: count})
            self._progress_due = time.monotonic() + _PROGRESS_SECONDS

    def receive(self, wait: bool = True) -> Message | None:
        """The next message, or None once the other end is gone.

        Without `wait`, raises BlockingIOError if no whole message has come.
        """
        while (end := self._unread.find(b"\n")) < 0:
            try:
                chunk = self._connection.recv(1 << 16, 0 if wait else socket.MSG_DONTWAIT)
            except ConnectionResetError:
                return None
            if not chunk:
                return None
            self._unread += chunk
        line = self._unread[:end]
        del self._unread[: end + 1]
        message: Message = json.loads(line)
        return message

    def fileno(self) -> int:
        return self._connection.fileno()

    def close(self) -> None:
        self._connection.close()
