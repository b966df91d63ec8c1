"""Turns whatever an engine or a plug-in raises into an error that names the path and cause."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dbthroughput.errors import DatabaseError, Error


class Fault(Exception):
    """A cause that is already in the user's terms; whoever catches it adds the path."""


def name_of_key(key: bytes) -> str:
    return repr(key[:80])[1:] + "..." * (len(key) > 80)


def describe_exception(error: BaseException) -> str:
    if isinstance(error, Fault):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        name = os.fsdecode(error.filename) if isinstance(error.filename, bytes) else error.filename
        return f"{error.strerror}: {name}" if name else error.strerror
    return f"{type(error).__name__}: {error}"


@contextmanager
def errors_about(
    path: Path, explain: Callable[[Exception], str] = describe_exception
) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise DatabaseError(path, explain(error)) from error


@contextmanager
def explaining_deaths(path: Path, explain_crash: Callable[[Path], str]) -> Iterator[None]:
    """Around waiting for a worker that reads `path`."""
    from dbthroughput.system.worker import WorkerDied  # workers themselves need not import it

    try:
        yield
    except WorkerDied as death:
        cause = str(death)
        if death.crashed:
            with errors_about(path):
                cause = f"{cause}: {explain_crash(path)}"
        raise DatabaseError(path, cause) from None
