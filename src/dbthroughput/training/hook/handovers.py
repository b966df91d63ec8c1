"""Times the queues and futures in which a loop waits, if a background thread fetches for it."""

from __future__ import annotations

import functools
import weakref
from collections import deque
from time import monotonic_ns
from typing import Any

from .events import START
from .notes import guarded
from .recorder import Pass, Source, is_idle, record_handover, thread
from .stacks import is_main_thread


class _Handed(Pass):
    """A batch that was counted where it was fetched."""

    def __init__(self, source: Source, samples: int | None, index: int, is_replayed: bool) -> None:
        super().__init__(source)
        self.index, self._samples, self.is_replayed = index, samples, is_replayed

    def count(self, batch: object) -> int | None:
        return self._samples


@functools.lru_cache(maxsize=None)
def observe() -> None:
    """Wraps Python's `Queue` and `Future`, once."""
    from concurrent.futures import Future
    from queue import Queue

    _observe_handover(Queue, "put", "get")
    _observe_handover(Future, "set_result", "result")


def _observe_handover(owner: type, giving: str, taking: str) -> None:
    give, take = getattr(owner, giving), getattr(owner, taking)
    handed: weakref.WeakKeyDictionary[Any, deque[Any]] = weakref.WeakKeyDictionary()

    def note_giving(carrier: Any, item: object) -> None:
        handed.setdefault(carrier, deque(maxlen=10_000)).append((id(item), thread.fetched))
        thread.fetched = None

    def note_taking(carrier: Any, item: object, start: int) -> None:
        # The loop may have been waiting for the first one before we had wrapped anything.
        waiting = handed.get(carrier, deque())
        if id(item) in [identity for identity, _ in list(waiting)]:
            while (found := waiting.popleft())[0] != id(item):
                continue
            kind, *facts = found[1]
            record_handover(_Handed(*facts), kind, start)

    @functools.wraps(give)
    def giver(self: Any, *arguments: Any, **keywords: Any) -> Any:
        if thread.fetched and thread.fetched[0] != START and arguments and is_idle():
            guarded(note_giving, self, arguments[0])
        return give(self, *arguments, **keywords)

    @functools.wraps(take)
    def taker(self: Any, *arguments: Any, **keywords: Any) -> Any:
        start, found = monotonic_ns(), take(self, *arguments, **keywords)
        if is_main_thread() and is_idle():
            guarded(note_taking, self, found, start)
        return found

    setattr(owner, giving, giver)
    setattr(owner, taking, taker)
