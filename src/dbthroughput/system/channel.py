"""Messages between a command and its worker: one JSON object a line, on a socket of their own."""

import json
import socket
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._unread = bytearray()

    def send(self, message: Message) -> None:
        self._connection.sendall(json.dumps(message).encode() + b"\n", socket.MSG_NOSIGNAL)

    def receive(self, timeout: float | None = None) -> Message | None:
        """The next message, or None once the other end is gone. May raise TimeoutError."""
        self._connection.settimeout(timeout)
        while (end := self._unread.find(b"\n")) < 0:
            try:
                chunk = self._connection.recv(1 << 16)
            except ConnectionResetError:
                return None
            if not chunk:
                return None
            self._unread += chunk
        message: Message = json.loads(self._unread[:end])
        del self._unread[: end + 1]
        return message

    def close(self) -> None:
        self._connection.close()
