"""The folder that the hook shares with the command, and the rare notes that it leaves there."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # every Python process of a job imports this, so it imports little
if TYPE_CHECKING:
    from typing import Any, Callable, TypeVar

    Value = TypeVar("Value")

VARIABLE = "DBTHROUGHPUT_HOOK"
FOLDER = os.environ.get(VARIABLE, "")
NOTES, REPORTS, SETTINGS, SOCKET = "notes", "reports", "settings", "socket"

_MOST_BYTES = 256 << 10
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK")


class Refusal(Exception):
    """The loader cannot be used as the user has asked."""


class State:
    is_off = False


def setting(name: str) -> str | None:
    """Each is a file, which spares every process the import of a parser."""
    try:
        with open(os.path.join(FOLDER, SETTINGS, name), "rb") as file:
            return os.fsdecode(file.read())
    except FileNotFoundError:
        return None


def rank() -> int | None:
    distributed: Any = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_rank())
    texts = (os.environ.get(name, "") for name in _RANKS)
    return next((int(text) for text in texts if text.isdecimal()), None)


def note(kind: str, may_repeat: bool = False, **facts: Any) -> None:
    """All processes append to one file, a whole line at a time.

    What each new worker `may_repeat` is left out once the file is large.
    """
    import json

    with open(os.path.join(FOLDER, NOTES), "ab", buffering=0) as file:
        if not may_repeat or file.tell() < _MOST_BYTES:
            file.write(json.dumps({"type": kind, "pid": os.getpid(), **facts}).encode() + b"\n")


def guarded(work: Callable[..., Value], *arguments: Any) -> Value | None:
    """All our own work goes through here. A fault in it turns the hook off, and no more."""
    if State.is_off:
        return None
    try:
        return work(*arguments)
    except Exception as error:
        State.is_off = True
        try:
            note("Failed", cause=f"{type(error).__name__}: {error}")
        except OSError:  # the command has ended
            return None
        return None
