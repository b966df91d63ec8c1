"""A thread that samples the memory of a loader's processes, and tells where it hangs."""

import sys
import threading
import time
import traceback
from contextlib import suppress

from dbthroughput import notices
from dbthroughput.measure.compiled.loop import stop_requested
from dbthroughput.measure.drivers.user_code import innermost_own, users_frames
from dbthroughput.measure.messages import Alive
from dbthroughput.system.channel import Channel, Message, Warned
from dbthroughput.system.family import memory_of_family, rough_memory_of_family

_CALLERS_OF_THE_USER = ("next_batch", "_current", "_load_module")
_POLL_SECONDS = 0.05
_SECONDS_UNTIL_HUNG = 0.5
_SIGNS_OF_LIFE_IN_A_TIMEOUT = 10
# An exact sample has the kernel walk every page table, so it is rare unless memory grows.
_PAUSE_FOR_EACH_SECOND_OF_SAMPLING, _NOTABLE_GROWTH = 200, 1.03


class Watcher:
    def __init__(self, channel: Channel, timeout: float) -> None:
        self._channel, self._timeout = channel, timeout
        self._has_progressed = False
        self.reset()
        threading.Thread(target=self._watch, name="watcher", daemon=True).start()

    def reset(self) -> None:
        self.peak_memory = self._rough_peak = 0
        self._sample_due = 0.0

    def note_batch(self) -> None:
        self._has_progressed = True

    def sample_memory(self) -> None:
        start = time.thread_time()
        self.peak_memory = max(self.peak_memory, memory_of_family())
        pause = (time.thread_time() - start) * _PAUSE_FOR_EACH_SECOND_OF_SAMPLING
        self._sample_due = time.monotonic() + pause

    def _watch(self) -> None:
        sign_due = 0.0
        while not stop_requested():
            start, rough = time.thread_time(), rough_memory_of_family()
            pause = max(
                _POLL_SECONDS, (time.thread_time() - start) * _PAUSE_FOR_EACH_SECOND_OF_SAMPLING
            )
            if rough > _NOTABLE_GROWTH * self._rough_peak or time.monotonic() >= self._sample_due:
                self._rough_peak = max(rough, self._rough_peak)
                self.sample_memory()
            if time.monotonic() >= sign_due and (self._has_progressed or not _users_stack()):
                self._has_progressed = False
                sign_due = time.monotonic() + self._timeout / _SIGNS_OF_LIFE_IN_A_TIMEOUT
                self._send(Alive())
            time.sleep(min(pause, _SECONDS_UNTIL_HUNG / 2))
        time.sleep(_SECONDS_UNTIL_HUNG)
        if frames := users_frames(_users_stack()):
            ends = innermost_own(frames), frames[0]
            places = dict.fromkeys(f"{x.filename}, line {x.lineno}" for x in ends)
            self._send(Warned(notices.LOADER_HUNG.format(place=", called from ".join(places))))

    def _send(self, message: Message) -> None:
        with suppress(OSError):  # the command has hung up
            self._channel.send(message)


def _users_stack() -> list[traceback.FrameSummary]:
    """It is empty unless the main thread is inside the user's code."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]  # noqa: SLF001
    stack = traceback.StackSummary.extract(traceback.walk_stack(frame), lookup_lines=False)[::-1]
    calls = (index for index, each in enumerate(stack) if each.name in _CALLERS_OF_THE_USER)
    return stack[next(calls, len(stack)) :]
