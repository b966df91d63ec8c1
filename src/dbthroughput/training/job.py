"""Starts the job of a trial under the hook, follows it, and ends it. This runs in a worker."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import msgspec
from msgspec import Struct

from dbthroughput import notices
from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.compiled.loop import stop_requested
from dbthroughput.measure.drivers.user_code import UserCode, innermost_own, users_frames
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.messages import Start
from dbthroughput.measure.profilers import SAMPLER
from dbthroughput.system.channel import Channel, how_it_ended
from dbthroughput.system.descendants import descendants, signal_descendants
from dbthroughput.system.family import cpu_of, is_alive, memory_of
from dbthroughput.system.reference import Reference
from dbthroughput.training.files.guard import start_guarded
from dbthroughput.training.hook import trackers
from dbthroughput.training.hook.orders import NEVER, Orders
from dbthroughput.training.hook.trial import SHOW_STACK
from dbthroughput.training.loaders import key_for
from dbthroughput.training.messages import LoaderKey, Trial, WhatIf
from dbthroughput.training.recording import Failed, Recording, Refused, Uncounted
from dbthroughput.training.timeline import Stream
from dbthroughput.units import format_long_time

_POLL_SECONDS, _LINES_OF_OUTPUT = 0.03, 15
_LONGEST_PAUSE = 3  # seconds, or a trial of very quick batches would long overrun its time


class HookSettings(Struct, kw_only=True):
    loaders: list[LoaderKey] | None  # that train; None where our own loop is all that fetches
    dataloader: dict[str, object]
    what_if: WhatIf | None
    slow_samples: dict[str, list[int]]
    checks: bool
    may_count_batches: bool
    data_files: list[str]  # to unmap whenever the job pauses
    takes_over: bool  # our loop replaces the job's
    step_time: float | None
    mlperf: bool
    peers: tuple[str, int, int] | None  # the file where accelerators meet, ours, and their number


class JobFailed(Error):
    reason = ""


class Rarely:
    """Does some work so rarely that it takes 2% of the time, since it competes with the job."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work, self._due = work, 0.0

    def __call__(self) -> object:
        if time.monotonic() < self._due:
            return None
        before, answer = time.process_time(), self._work()
        self._due = time.monotonic() + min(_LONGEST_PAUSE, 50 * (time.process_time() - before))
        return answer


class Job:
    """A user's job under the hook. The worker's keeper kills whatever is left of it."""

    def __init__(self, start: Start, trial: Trial, data_files: list[str], channel: Channel) -> None:
        self._start, self._workload, self._channel = start, (workload := start.workload), channel
        self._scratch = os.environ["TMPDIR"]
        self._folder = Path(tempfile.mkdtemp(dir=self._scratch))
        is_ours = trial.purpose == "time" or not workload.job
        peers = f"/proc/{os.getpid()}/fd/{start.timetable}", start.worker % workload.workers
        self.settings = HookSettings(
            loaders=(trial.loaders or []) if workload.job else None,
            dataloader=typed_values(workload.dataloader),
            what_if=trial.what_if,
            slow_samples=trial.slow_samples,
            may_count_batches=trial.may_count_batches,
            checks=trial.purpose == "check",
            data_files=data_files,
            takes_over=bool(workload.job and is_ours and workload.step_time is not None),
            step_time=workload.step_time if is_ours else None,
            mlperf=workload.mlperf,
            peers=None if start.timetable is None else (*peers, workload.workers),
        )
        settings = {"fetch": self._fetch(), "batch_size": workload.batch_size}
        settings |= {"profiles": trial.is_profiled or workload.profiler == SAMPLER or None}
        if workload.job and (checkout := start.checkout):
            settings |= {"root": checkout.root, "commit": checkout.commit, "copy": checkout.folder}
        self.recording = Recording(self._folder, settings | {"guarded": start.guard}, True)
        self.send_settings()
        self.orders = Orders.in_folder(str(self._folder))
        self.orders.pause_ns = self.orders.passes = NEVER
        self.status: int | None = None
        self.patience, self.heard_at = workload.loader_timeout, time.monotonic()
        self.reports: list[Any] = []  # of the profiler
        self.peak_memory, self._sample_memory = 0, Rarely(self._note_memory)
        self._cpu_seconds: dict[int, float] = {}

    def send_settings(self) -> None:
        self.recording.set("trial", json.dumps(msgspec.to_builtins(self.settings)))

    def start(self, code: UserCode) -> None:
        """Starts it, with the environment that a shell would have given it."""
        start = self._start
        environment = {**os.environ, **trackers.VARIABLES, "PYTHONUNBUFFERED": "1"}
        environment |= {"PYTHONPATH": start.python_path or ""} if self._workload.job else {}
        environment |= {"PYTHONHASHSEED": "0"} if self.settings.checks else {}
        del environment["TMPDIR"]
        environment |= {"TMPDIR": start.temporary_folder} if start.temporary_folder else {}
        environment = self.recording.environment(environment)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        if self._workload.job:
            self._shell = self._start_command(environment)  # dropping it would reap it
            self.pid = self._shell.pid
        elif pid := os.fork():
            self.pid = pid
        else:
            from dbthroughput.training.loader_job import run_loader

            os.environ.clear()
            os.environ.update(environment)
            run_loader(start, code, self._channel, self._scratch)

    def ranks(self) -> list[list[Stream]]:
        """Returns the training streams of each process, with the main one first."""
        found, keys = [], self.settings.loaders
        for process in self.recording.all:
            streams = list(process.timeline.streams.values())
            if keys is not None:
                streams = [each for key in keys for each in streams if key_for(each) == key]
            # The loop gets a thread's batches only later.
            found.append([x for x in streams if x.facts.is_on_main_thread] or streams)
        return list(filter(None, found))

    @property
    def uncounted(self) -> list[str | None]:
        """Why the samples of some batches are unknown. None means that they are only assumed."""
        return [each.cause for each in self.recording.noted(Uncounted)]

    def cpu_of_loops(self) -> float:
        """Returns the CPU time of the processes that train, without their workers."""
        self._cpu_seconds |= {x.pid: y for x in self.recording.living if (y := cpu_of(x.pid))}
        return sum(self._cpu_seconds.values())

    def wait(self, is_over: Callable[[], object], is_urgent: bool = False) -> bool:
        """Follows it until that says so, which this returns, or until it has paused or ended."""
        while not self._is_interrupted():
            is_paused, events = self.orders.paused_ns, self._poll()
            if (answer := is_over()) or is_paused or self.status is not None:
                return bool(answer)
            time.sleep(0.001 if is_urgent or events > 1000 else _POLL_SECONDS)
        return False

    def _note_memory(self) -> None:
        self.peak_memory = max(self.peak_memory, memory_of(list(descendants(os.getpid()))))

    def _poll(self) -> int:
        """Reads its new events, and returns their number. Raises if it has failed, or hangs."""
        if self.status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.status = os.waitstatus_to_exitcode(ended[1])
        events, recording = self.recording.poll(), self.recording
        self.reports += recording.take_reports()
        self._sample_memory()
        self.cpu_of_loops()
        if events or self.orders.paused_ns:
            self.heard_at = time.monotonic()
        if refusals := recording.noted(Refused):
            raise UsageError(refusals[0].cause)
        if recording.noted(Failed):
            self.fail(recording.why_no_loader(None))
        if self.status:
            self.fail(f"the job {how_it_ended(self.status)}")
        if self.status is None and time.monotonic() > self.heard_at + self.patience:
            self._warn_of_hanging()
            waited = format_long_time(self.patience)
            if self.patience != self._workload.loader_timeout:
                self.fail(f"it hung, and gave no batch for {waited}")
            if recording.living or not self._workload.job:
                self.fail(
                    f"the loader has given no batch for {waited}; if it is just slow, raise "
                    "--loader-timeout"
                )
        return events

    def resume(self, seconds: float | None = None, passes: int | None = None) -> None:
        """Lets it run for so long, or until it has made so many passes in all."""
        orders, now = self.orders, time.monotonic_ns()
        if orders.paused_ns:
            self.recording.pauses.append((orders.paused_ns, now))
        orders.passes = passes or NEVER
        orders.pause_ns = NEVER if seconds is None else now + round(1e9 * seconds)
        orders.paused_ns, self.heard_at = 0, time.monotonic()  # last, since this lets it go on

    def _is_interrupted(self) -> bool:
        """Returns whether the command was interrupted. If a fetch hangs, a warning says where."""
        if not stop_requested():
            return False
        self.recording.poll()
        time.sleep(0.3)
        is_fetching = not self._workload.job or any(x.is_blocked for x in self.recording.living)
        if not (self.recording.poll() or self.orders.paused_ns) and is_fetching:
            self._warn_of_hanging()
        return True

    def _warn_of_hanging(self) -> None:
        for pid in [each.pid for each in self.recording.living] or [self.pid]:
            if (file := self._folder / f"{pid}.stack").exists() and is_alive(pid):
                os.kill(pid, SHOW_STACK)
                time.sleep(0.1)
                lines = re.findall(r'File "(.+)", line (\d+) in', os.fsdecode(file.read_bytes()))
                stack = (traceback.FrameSummary(x, int(y), "") for x, y in reversed(lines))
                if frames := users_frames(stack):
                    place = f"{innermost_own(frames).filename}, line {innermost_own(frames).lineno}"
                    return self._channel.warn(notices.LOADER_HUNG.format(place=place))
        return None

    def end(self) -> None:
        """Kills it at one stroke, so that none of its processes acts on another's death."""
        signal_descendants(signal.SIGSTOP)
        family = list(descendants(os.getpid()))
        signal_descendants(signal.SIGKILL)
        while any(map(is_alive, family)):  # the next trial may need their memory, or their GPU
            time.sleep(0.002)

    def fail(self, cause: str) -> NoReturn:
        error = JobFailed(f"{self._workload.subject.flag}: {cause}")
        error.reason = cause
        with suppress(FileNotFoundError), (self._folder / "output").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 20_000))
            if lines := os.fsdecode(file.read()).splitlines()[-_LINES_OF_OUTPUT:]:
                vars(error)["__notes__"] = ["\n  ".join(["The end of the job's output:", *lines])]
        raise error

    def _fetch(self) -> str | None:
        named, checkout = Reference.parse(self._workload.fetch), self._start.checkout
        if not named.is_file:
            return self._workload.fetch
        file = str(Path(named.source).resolve())
        if checkout and file.startswith(f"{checkout.root}/"):
            file = checkout.folder + file.removeprefix(checkout.root)
        return named.in_file(file)

    def _start_command(self, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        command, place, guard = self._workload.job or "", Path.cwd(), self._start.guard
        if checkout := self._start.checkout:
            command = command.replace(f"{checkout.root}/", f"{checkout.folder}/")
            if place.is_relative_to(checkout.root):
                place = checkout.folder / place.relative_to(checkout.root)
        self.folder = place
        with (self._folder / "output").open("wb") as output:

            def start() -> "subprocess.Popen[bytes]":
                words = ["/bin/sh", "-c", command]
                return subprocess.Popen(
                    words, cwd=place, env=environment, stdout=output, stderr=output
                )

            return start_guarded(start, guard, self._scratch) if guard else start()
