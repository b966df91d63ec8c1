"""For `--job`: stops the script at a fetch, and from then on runs its loader as the command says.

It never returns or unwinds into the script after that, so that no `finally`, exit hook or signal
handler can write a checkpoint of a model that has hardly been trained. The command kills it.
"""

from __future__ import annotations

import gc
import json
import multiprocessing
import os
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from typing import Any, NoReturn

from . import notes, pytorch, survey
from .passes import Fetch, Passes

_SECONDS_TO_BE_KILLED = 30


class Takeover:
    def __init__(self) -> None:
        # Killed processes leave their sockets behind, so those go into the command's own folder.
        settings = vars(multiprocessing.current_process())["_config"]
        settings.setdefault("tempdir", os.path.dirname(notes.FOLDER))
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(None)
        folder = os.open(notes.FOLDER, os.O_PATH)  # a socket's whole path may be too long
        connection.connect(f"/proc/self/fd/{folder}/{notes.SOCKET}")
        os.close(folder)
        self._stream = connection.makefile("rwb")
        self._last_batches: dict[int, tuple[int, int | None]] = {}  # by stream: when, and its size

    def note_batch(self, stream: int, samples: int | None) -> None:
        self._last_batches[stream] = time.monotonic_ns(), samples

    def offer(self, own: Any, stream: int, has_learnt: bool, is_ending: bool = False) -> None:
        """Returns only if the script is to go on."""
        torch, loader = sys.modules.get("torch"), own.source.loader()
        if torch and torch.cuda.is_initialized():  # or a step would seem over once it was queued
            torch.cuda.synchronize()
        arrived, samples = self._last_batches.pop(stream, (None, None))
        step_ns = arrived and time.monotonic_ns() - arrived
        if pytorch.is_data_loader(loader) and pytorch.kind_of(loader.dataset) != "iterable":
            length = pytorch.length_of(loader)  # some loops never ask beyond that
            is_ending = is_ending or (length is not None and own.index + 1 >= length)
        offer = {
            "pid": os.getpid(),
            "stream": stream,
            "step_ns": step_ns,
            "samples": samples,
            "has_learnt": has_learnt and arrived is not None,
            "is_ending": is_ending,
            "has_shuffling_rival": own.source.has_shuffling_rival,
        }
        is_taken = True
        try:
            if is_taken := self._ask(offer):
                self._serve(loader)
        finally:
            if is_taken:
                _await_the_end()

    def _serve(self, loader: Any) -> None:
        for timer in (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF):
            signal.setitimer(timer, 0)
        for number in signal.valid_signals() - {signal.SIGCHLD}:  # PyTorch's tells of dead workers
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        survey.stop()  # from here on, each run says whether it wants one
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(notes.FOLDER, notes.SETTINGS, "survey"))
        passes = _ServedPasses(lambda: loader)
        reply: dict[str, Any] = {}
        while True:
            method, *arguments = self._ask(reply)
            try:
                reply = {"answer": getattr(passes, method)(*arguments)}
            except notes.Refusal as refusal:
                reply = {"refusal": str(refusal)}
            except (Exception, SystemExit):
                reply = {"traceback": traceback.format_exc()}

    def _ask(self, message: object) -> Any:
        self._stream.write(json.dumps(message).encode() + b"\n")
        self._stream.flush()
        return json.loads(self._stream.readline())


class _ServedPasses(Passes):
    def fetch_for(self, nanoseconds: int) -> list[Fetch]:
        """Quick batches are sent as one, or the sending would be what is measured."""
        until, fetches = time.monotonic_ns() + nanoseconds, [self.fetch()]
        while fetches[-1].samples is not None and time.monotonic_ns() < until:
            fetches.append(self.fetch())
        # The first may start a pass, and the last may end it.
        if len(fetches) > 3:
            fetches[1:-1] = [Fetch._make(map(sum, zip(*fetches[1:-1])))]
        return fetches

    def end_own_workers(self) -> None:
        """Those of the script's own iterators would go on holding pages and memory."""
        module = sys.modules.get("torch.utils.data.dataloader")
        for each in gc.get_objects() if module else ():
            if issubclass(type(each), module._MultiProcessingDataLoaderIter):  # type: ignore[union-attr]
                each._shutdown_workers()


def _await_the_end() -> NoReturn:
    """If we exited first, a shell script around us would go on with its next line."""
    try:
        time.sleep(_SECONDS_TO_BE_KILLED)
    finally:
        os._exit(1)
