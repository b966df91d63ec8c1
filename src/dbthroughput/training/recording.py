"""The command's side of the hook: it puts that into a job, and reads what it records."""

import json
import mmap
import os
import signal
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from dbthroughput.system.descendants import descendants
from dbthroughput.system.family import Use, is_alive, is_stopped, memory_of, use_of
from dbthroughput.training import hook
from dbthroughput.training.hook import events, notes
from dbthroughput.training.messages import Epoch, Parsed
from dbthroughput.training.profile import take_reports
from dbthroughput.training.stalls import StallSampler
from dbthroughput.training.timeline import Pauses, Stream, StreamFacts, Timeline

Note = TypeVar("Note")
_PAUSE_FOR_EACH_SECOND_OF_SAMPLING = 200


class _Note(Struct, tag=True):
    pid: int


class Patched(_Note):
    """A process has imported PyTorch."""


class Defined(_Note):
    """The function of `--fetch` has been found."""


class Failed(_Note):
    cause: str


class Refused(_Note):
    """A trial cannot be made as the user has asked."""

    cause: str


class Uncounted(_Note):
    cause: str | None  # why the samples of a batch are unknown; None if they are only assumed


class Loaded(_Note):
    files: dict[str, str]  # of the user's functions, by option


class Started(_Note):
    ring: str
    rank: int | None
    world_size: int | None
    versions: dict[str, str]
    script: str | None
    fetched_bytes: int  # so far
    children_seconds: float


class Described(_Note):
    ring: str
    stream: int
    facts: StreamFacts


class Opened(_Note):
    path: str
    dataset: str | None


_OfATrial = Refused | Uncounted | Loaded | Epoch | Parsed
_AnyNote = Patched | Defined | Failed | Started | Described | Opened | _OfATrial


class Process:
    """A process that asks for batches, and what it and its workers have used since."""

    def __init__(self, pid: int, rank: int | None, before: Use) -> None:
        self.pid, self.rank, self._before = pid, rank, before
        self.streams: list[Stream] = []
        self.use: Use | None = None
        self.peak_memory = 0
        self._use_due = self._memory_due = 0.0

    def sample(self) -> None:
        """Notes what it has used so far, which is all that is known once it has ended."""
        if (start := time.monotonic()) < self._use_due:
            return
        now = use_of(self.pid)
        self._use_due = start + _PAUSE_FOR_EACH_SECOND_OF_SAMPLING / 2 * (time.monotonic() - start)
        if not is_alive(self.pid):
            return
        since = (max(0, x - y) for x, y in zip(now, self._before, strict=True))
        self.use = Use(*map(max, since, self.use or Use()))  # type: ignore[arg-type]
        if start >= self._memory_due:  # which has the kernel walk their page tables
            self.peak_memory = max(self.peak_memory, memory_of(list(descendants(self.pid))))
            took = time.monotonic() - start
            self._memory_due = start + took * _PAUSE_FOR_EACH_SECOND_OF_SAMPLING


class _HookedProcess(Process):
    def __init__(self, started: Started, folder: Path, timeline: Timeline) -> None:
        super().__init__(
            started.pid, started.rank, Use(started.children_seconds, started.fetched_bytes)
        )
        self.script, self.timeline = started.script, timeline
        self.world_size, self.versions = started.world_size, started.versions
        self.ended_ns: int | None = None
        self._next, self._blocked, self._stalls = 1, (0, 0), StallSampler(started.pid)
        with (folder / started.ring).open("rb") as file:
            self._ring = mmap.mmap(file.fileno(), events.FILE_BYTES, access=mmap.ACCESS_READ)
        (folder / started.ring).unlink()

    @property
    def is_blocked(self) -> bool:
        return bool(self._blocked[0])

    def read_ring(self) -> int:
        """Returns the number of new events."""
        ring, add, first = self._ring, self.timeline.add, self._next
        has_ended = not is_alive(self.pid)
        while (is_behind := self._next < first + events.SLOTS) or has_ended:
            *event, number = events.read_slot(ring, self._next)
            if number > self._next:  # the job has lapped us; the oldest that is left comes next
                self.timeline.skip(number - events.SLOTS + 1 - self._next, event[3])
                self._next = number - events.SLOTS + 1
            elif number == self._next and event[3] in self.timeline.streams:
                add(*event)
                self._next += 1
            else:
                has_ended = has_ended and number < self._next
                break
        self._blocked = events.BLOCKED.unpack_from(ring) if is_behind else (0, 0)
        if has_ended:
            self.ended_ns = time.monotonic_ns()
            ring.close()
        return self._next - first

    def sample_stall(self) -> list[Any]:
        since, number = self._blocked
        stream = self.timeline.streams.get(number)
        if not (since and stream and stream.is_stall(time.monotonic_ns() - since)):
            return []
        return [{"dataset": stream.facts.dataset, "stalls": self._stalls.sample(since)}]

    def take_stock(self) -> None:
        self.streams = self.timeline.until(self.ended_ns or time.monotonic_ns(), *self._blocked)


class Recording:
    """What the hook records of a job, in an empty `folder`. `settings` are for the hook."""

    def __init__(self, folder: Path, settings: Mapping[str, object], keeps_batches: bool) -> None:
        self.folder = folder
        self.origin_ns = time.monotonic_ns()
        self._keeps_batches = keeps_batches
        self.pauses, self._polled_ns = Pauses(), self.origin_ns
        self._notes: dict[type, list[Any]] = defaultdict(list)
        self._processes: dict[str, _HookedProcess] = {}  # by ring
        self._notes_read, self._is_profiled = 0, bool(settings.get("profiles"))
        (folder / notes.REPORTS).mkdir()
        (folder / notes.SETTINGS).mkdir()
        for name, value in settings.items():
            if value is not None:
                self.set(name, str(value))

    def set(self, name: str, value: str) -> None:
        """Changes a setting at one stroke, since the job may be reading it."""
        (new := self.folder / "new").write_bytes(os.fsencode(value))
        new.rename(self.folder / notes.SETTINGS / name)

    def noted(self, kind: type[Note]) -> list[Note]:
        """Returns the notes of that kind which the hook has left so far."""
        return self._notes[kind]

    def opened_by(self, streams: Iterable[Stream]) -> list[str]:
        datasets = {each.facts.dataset for each in streams}
        return [each.path for each in self.noted(Opened) if each.dataset in datasets]

    def take_reports(self) -> list[Any]:
        """Returns the profiler's new reports, and one of ours if the job is in a stall."""
        stalls = [x for each in self.living if self._is_profiled for x in each.sample_stall()]
        return [*take_reports(self.folder / notes.REPORTS), *stalls]

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        paths = [hook.__path__[0], *filter(None, [base.get("PYTHONPATH")])]
        return {**base, "PYTHONPATH": os.pathsep.join(paths), notes.VARIABLE: str(self.folder)}

    @property
    def all(self) -> list[_HookedProcess]:
        return list(self._processes.values())

    @property
    def living(self) -> list[_HookedProcess]:
        return [each for each in self._processes.values() if each.ended_ns is None]

    def poll(self) -> int:
        """Returns the most events that a process has recorded since the last call."""
        self._read_notes()
        self._note_suspension()
        most = max((each.read_ring() for each in self.living), default=0)
        self._read_notes()  # again, for those written meanwhile about the events just read
        return most

    def processes(self) -> list[_HookedProcess]:
        for each in self._processes.values():
            each.take_stock()
        return self.all

    def _note_suspension(self) -> None:
        """Notes a pause of the job. Ctrl-Z stops us too, but leaves a blocked SIGCONT pending."""
        since, self._polled_ns = self._polled_ns, time.monotonic_ns()
        was_continued = signal.SIGCONT in signal.sigpending() and signal.sigwait([signal.SIGCONT])
        if was_continued or any(is_stopped(each.pid) for each in self.living):
            self.pauses.append((since, self._polled_ns))

    def _read_notes(self) -> None:
        with suppress(FileNotFoundError), (self.folder / notes.NOTES).open("rb") as file:
            file.seek(self._notes_read)
            for line in filter(lambda line: line.endswith(b"\n"), file):
                self._notes_read += len(line)
                self._take(msgspec.convert(json.loads(line), _AnyNote))

    def _take(self, note: _AnyNote) -> None:
        self._notes[type(note)].append(note)
        if isinstance(note, Started):
            timeline = Timeline(self.origin_ns, self.pauses)
            self._processes[note.ring] = _HookedProcess(note, self.folder, timeline)
        elif isinstance(note, Described):
            stream = Stream(note.facts, log=[] if self._keeps_batches else None)
            self._processes[note.ring].timeline.streams[note.stream] = stream

    def why_no_loader(self, fetch: str | None) -> str:
        """Says what to do about it, too."""
        if failures := self.noted(Failed):
            return f"Our hook failed, and turned itself off ({failures[0].cause})."
        if not (self.folder / notes.NOTES).exists():
            return (
                "No Python 3.8 or later ran our hook. Start it without -I, -E or -S, keep "
                "PYTHONPATH when you add to it, and for a container or another host, run "
                "dbthroughput in there."
            )
        if fetch and self.noted(Defined):
            return f"The job never called {fetch}."
        if fetch:
            return f"The job never ran a def of {fetch}; name the file that has the def."
        has_pytorch = self.noted(Patched)
        sign = "iterated no DataLoader" if has_pytorch else "did not import PyTorch's DataLoader"
        return f"The job {sign}. Name the function that gives its batches: --fetch FILE.py:FUNCTION"
