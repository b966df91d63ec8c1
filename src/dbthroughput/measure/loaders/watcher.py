"""A thread that samples the memory of a loader's processes, and tells where a loader hangs."""

import sys
import threading
import time
import traceback
from collections.abc import Callable

from dbthroughput.measure.compiled.loop import stop_requested
from dbthroughput.measure.drivers.user_code import users_frames
from dbthroughput.notice import Notice
from dbthroughput.system.family import memory_of_family

_CALLERS_OF_THE_USER = ("next_batch", "_build", "_load_module")
_POLL_SECONDS = 0.1
_SECONDS_UNTIL_HUNG = 0.5
_PAUSE_FOR_EACH_SECOND_OF_SAMPLING = 200  # the kernel walks every page table for it


class Watcher:
    def __init__(self, warn: Callable[[Notice], None]) -> None:
        self._warn = warn
        self._has_batches = threading.Event()
        self.reset()
        threading.Thread(target=self._watch, name="watcher", daemon=True).start()

    def reset(self) -> None:
        self.peak_memory, self._sample_due = 0, 0.0
        self._has_batches.clear()

    def note_batch(self) -> None:
        """By now the loader's processes have started."""
        self._has_batches.set()

    def _watch(self) -> None:
        while not stop_requested():
            if self._has_batches.wait(_POLL_SECONDS):
                self._sample_memory()
                time.sleep(_POLL_SECONDS)
        time.sleep(_SECONDS_UNTIL_HUNG)
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident or 0])  # noqa: SLF001
        calls = [n for n, each in enumerate(stack) if each.name in _CALLERS_OF_THE_USER]
        if calls and (frames := users_frames(stack[calls[0] :])):
            places = dict.fromkeys(
                f"{x.filename}, line {x.lineno}" for x in (frames[-1], frames[0])
            )
            finding = (
                f"The loader did not return, and was killed in {', called from '.join(places)}."
            )
            self._warn(Notice("loader-hung", finding))

    def _sample_memory(self) -> None:
        if time.monotonic() >= self._sample_due:
            start = time.thread_time()
            self.peak_memory = max(self.peak_memory, memory_of_family())
            pause = (time.thread_time() - start) * _PAUSE_FOR_EACH_SECOND_OF_SAMPLING
            self._sample_due = time.monotonic() + pause
