"""The entry point of a worker process: `python -m ... DESCRIPTOR PARENT_PID`."""

import gc
import pkgutil
import resource
import socket
import sys
from contextlib import suppress

from dbthroughput.errors import DatabaseError, Error, UsageError
from dbthroughput.system.channel import Channel
from dbthroughput.system.process import die_with_parent


def main(descriptor: int, parent_pid: int) -> None:
    die_with_parent(parent_pid)
    # A core file would land in the current folder, which may be the database.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A parent that has hung up wants no more from us.
    with socket.socket(fileno=descriptor) as connection, suppress(ConnectionError):
        connection.set_inheritable(False)
        channel = Channel(connection)
        order = channel.receive()
        if order is None:
            return
        job = pkgutil.resolve_name(order["job"])
        gc.freeze()  # or the collector would search our modules during the job, and again at exit
        try:
            job(order["request"], channel)
        except Error as error:
            end = {"usage": isinstance(error, UsageError), "cause": str(error)}
            if isinstance(error, DatabaseError):
                end = {"path": error.path, "cause": error.cause}
            channel.send({"end": {**end, "notes": getattr(error, "__notes__", [])}})
        else:
            channel.send({"end": None})


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
