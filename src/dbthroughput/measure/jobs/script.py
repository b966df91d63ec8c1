"""Runs a training script as far as its loader, and takes that over."""

import os
import select
import socket
import statistics
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from dbthroughput.errors import Error, UsageError
from dbthroughput.hook import notes, trackers
from dbthroughput.hook.passes import Fetch
from dbthroughput.measure.compiled.loop import stop_requested
from dbthroughput.measure.jobs import data
from dbthroughput.measure.jobs.guard import start_guarded
from dbthroughput.measure.jobs.recording import Recording
from dbthroughput.measure.jobs.streams import Stream, StreamFacts
from dbthroughput.measure.messages import JobFacts, Start
from dbthroughput.measure.survey import take_reports
from dbthroughput.system.channel import Channel
from dbthroughput.system.core_time import CoreTime
from dbthroughput.system.family import is_alive
from dbthroughput.units import format_long_time

# Quick steps are noisy, and with gradient accumulation many batches come before any step.
_STEPS, _MOST_STEPS, _LEAST_NS, _LONG_NS = 10, 40, 20_000_000, 10_000_000_000
_POLL_SECONDS, _LINES_OF_OUTPUT = 0.1, 15
_NS_IN_A_REQUEST = 10_000_000


class _Offer(Struct):
    """The script is about to fetch a batch, and waits to hear whether it may."""

    pid: int
    stream: int
    step_ns: int | None  # since this stream's last batch, which had so many samples
    samples: int | None
    has_learnt: bool
    is_ending: bool
    has_shuffling_rival: bool


class _Steps:
    """Those that one stream has fed so far."""

    def __init__(self) -> None:
        self.offers, self.learning = 0, 0
        self.taken: deque[tuple[int, int | None]] = deque(maxlen=_MOST_STEPS)
        self._core_times: deque[CoreTime] = deque(maxlen=_MOST_STEPS + 1)

    def add(self, offer: _Offer, core_time: CoreTime) -> None:
        self.offers, self.learning = self.offers + 1, self.learning + offer.has_learnt
        self._core_times.append(core_time)
        if offer.step_ns is not None:
            self.taken.append((offer.step_ns, offer.samples))

    def is_training(self, facts: StreamFacts, offer: _Offer) -> bool:
        """In doubt it is, since a training loop that we let run could go on for days."""
        if self.learning > (0 if facts.has_grad else max(1, len(self.taken) / 2)):
            return True
        is_in_order = not (facts.shuffles or facts.is_iterable)
        return facts.has_grad and not (is_in_order and offer.has_shuffling_rival)

    @property
    def are_enough(self) -> bool:
        count, spent = len(self.taken), sum(ns for ns, _ in self.warm)
        return count >= _MOST_STEPS or spent >= (_LEAST_NS if count >= _STEPS else _LONG_NS)

    @property
    def warm(self) -> list[tuple[int, int | None]]:
        """The first ones allocate and compile."""
        return list(self.taken)[max(1, len(self.taken) // 4) :]

    def use_of_cores(self, has_workers: bool, uses_cuda: bool) -> dict[str, float | None]:
        """Of the warm ones."""
        if not (warm := self.warm):
            return {}
        spent = self._core_times[-1].since(self._core_times[-1 - len(warm)])
        waiting = max(0, 1 - sum(ns for ns, _ in warm) / 1e9 / spent.elapsed)
        return {
            "step_queuing": spent.step_queuing(waiting) if has_workers else None,
            "step_cores": None if uses_cuda else spent.step_cores(waiting),
        }


class Script(ExitStack):
    """It stands in for the `Passes` inside the script. The worker's keeper kills that."""

    batch = None  # it stays in the script
    one_at_a_time = False

    def __init__(self, start: Start, scratch: str) -> None:
        super().__init__()
        self._workload, self._checkout, self._guard = start.workload, start.checkout, start.guard
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._fetched: deque[Fetch] = deque()
        self._sent_ns = 0

    def start(self, learns: bool) -> JobFacts:
        """If it `learns`, the script first takes a few steps."""
        folder = self._folder
        self._recording = Recording(folder, self._settings())
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        # The socket's whole path may be too long.
        self.callback(os.close, descriptor := os.open(folder, os.O_PATH))
        listener.bind(f"/proc/self/fd/{descriptor}/{notes.SOCKET}")
        listener.listen()
        command, place = self._workload.job or "", Path.cwd()
        if checkout := self._checkout:
            command = command.replace(f"{checkout.root}/", f"{checkout.folder}/")
            place = Path(checkout.folder + str(place).removeprefix(checkout.root))
            place = place if Path.cwd().is_relative_to(checkout.root) else Path.cwd()
        environment = {**os.environ, **trackers.VARIABLES, "PYTHONUNBUFFERED": "1"}
        with (folder / "output").open("wb") as output:
            start = partial(
                subprocess.Popen,
                ["/bin/sh", "-c", command],
                cwd=place,
                env=self._recording.environment(environment),
                stdout=output,
                stderr=output,
            )
            guard = self._guard
            self._shell = start_guarded(start, guard, str(folder.parent)) if guard else start()
        stream, steps = self._await_loader(listener, learns)
        self._dataset = stream.facts.dataset
        cores = steps.use_of_cores(bool(stream.facts.num_workers), stream.uses_cuda)
        return replace(self._facts(stream, steps.warm if learns else []), **cores)

    def data_path(self, facts: JobFacts) -> str | None:
        self._recording.poll()
        opened = data.data_among(self._recording.opened.get(facts.dataset, ()))
        return data.locate(opened or data.data_among(data.held_open(self._pid)))

    def reports(self) -> list[Any]:
        """Of those from the set-up, the parts that our own runs cannot give."""
        kept = ("pid", "rank", "dataset", "loader", "worker", "pass_id", "digests")
        found = take_reports(self._folder / notes.REPORTS)
        return [
            {name: each[name] for name in kept if name in each}
            for each in found
            if each.get("dataset") == self._dataset
        ]

    def process_group(self) -> int:
        """A launcher such as torchrun gives each rank its own."""
        return os.getpgid(self._pid)

    def fetch(self) -> Fetch:
        if not self._fetched:
            start = time.monotonic_ns()
            fetched = self._ask("fetch_for", 0 if self.one_at_a_time else _NS_IN_A_REQUEST)
            self._fetched.extend(Fetch(*each) for each in fetched)
            self._sent_ns += max(0, time.monotonic_ns() - start - sum(x[1] for x in fetched))
        return self._fetched.popleft()

    def take_delay_ns(self) -> int:
        """Returns the time that asking has cost since the last call."""
        delay, self._sent_ns = self._sent_ns, 0
        return delay

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def call(*arguments: object) -> Any:
            if method not in ("unmap", "versions"):
                self._fetched.clear()
            return self._ask(method, *arguments)

        return call

    def _settings(self) -> dict[str, object]:
        fetch, checkout = self._workload.fetch or "", self._checkout
        source, _, name = fetch.rpartition(":")
        if source.endswith(".py"):
            file = str(Path(source).resolve())
            if checkout and file.startswith(f"{checkout.root}/"):
                file = checkout.folder + file.removeprefix(checkout.root)
            fetch = f"{file}:{name}"
        settings = {"fetch": fetch or None, "batch_size": self._workload.batch_size, "survey": 1}
        settings |= {"trial": 1, "guarded": self._guard}
        if checkout:
            settings |= {"root": checkout.root, "commit": checkout.commit, "copy": checkout.folder}
        return dict(settings)

    def _await_loader(self, listener: socket.socket, learns: bool) -> tuple[Stream, _Steps]:
        """All ranks are stopped at the same batch, or one would fail waiting for another."""
        channels: dict[socket.socket, Channel] = {}
        seen: dict[tuple[int, int], _Steps] = {}
        verdicts: dict[tuple[int, int], bool] = {}  # by stream and offer
        deadline = time.monotonic() + self._workload.loader_timeout
        while True:
            ready = select.select([listener, *channels], [], [], _POLL_SECONDS)[0]
            self._require_running(deadline, is_quiet=not ready)
            for connection in ready:
                if connection is listener:
                    connection = self.enter_context(listener.accept()[0])
                    channels[connection] = Channel(connection)
                elif not (offer := channels[connection].receive(_Offer)):
                    del channels[connection]
                else:
                    self._recording.poll()
                    process = next(x for x in self._recording.living if x.pid == offer.pid)
                    stream = process.timeline.streams[offer.stream]
                    steps = seen.setdefault((offer.pid, offer.stream), _Steps())
                    steps.add(offer, process.core_time_now())
                    is_due = not learns or steps.are_enough or offer.is_ending
                    is_taken = is_due and steps.is_training(stream.facts, offer)
                    is_taken = verdicts.setdefault((offer.stream, steps.offers), is_taken)
                    channels[connection].send(is_taken)
                    if is_taken:
                        self._channel, self._pid = channels[connection], offer.pid
                        self._file = process.script
                        self._receive()
                        return stream, steps

    def _require_running(self, deadline: float, is_quiet: bool) -> None:
        if not is_quiet and time.monotonic() < deadline:
            return
        status, recording = self._shell.poll(), self._recording
        recording.poll()
        if stop_requested():
            raise Error("the job was stopped during its set-up")
        if status:
            status = status if status > 0 else 128 - status
            self._fail(f"the job failed with status {status}, before we had its training loader")
        if status == 0 and recording.processes():
            self._fail(
                "the job ended before we had its training loader; if it trains for only a few "
                "steps, give --step-time"
            )
        if status == 0 or recording.failures:
            self._fail(f"no loader was found. {recording.why_no_loader(self._workload.fetch)}")
        if time.monotonic() > deadline:
            waited = format_long_time(self._workload.loader_timeout)
            self._fail(
                f"the job reached no training loader in {waited}; raise --loader-timeout, or if "
                "it has no DataLoader, give --fetch FILE.py:FUNCTION"
            )

    def _facts(self, stream: Stream, steps: list[tuple[int, int | None]]) -> JobFacts:
        facts, checkout, folder = stream.facts, self._checkout, f"/proc/{self._pid}/cwd"
        script = self._file and os.path.realpath(Path(folder, self._file))
        files = [file for file in (script, os.path.realpath(facts.file)) if file]
        if checkout and not any(file.startswith(f"{checkout.folder}/") for file in files):
            raise UsageError(
                f"--rev cannot take effect, since the job's code is not that of the commit "
                f"{checkout.commit[:10]}; commit the script, and run it from inside {checkout.root}"
            )
        sizes = [size for _, size in steps if size]
        return JobFacts(
            script=script or facts.file,
            file=facts.file,
            line=facts.line,
            dataset=facts.dataset,
            step_seconds=statistics.fmean(ns for ns, _ in steps) / 1e9 if steps else None,
            samples_in_a_step=statistics.fmean(sizes) if sizes else None,
            has_other_ranks=any(x.rank for x in self._recording.living),
            set_up_until_ns=stream.started_ns or time.monotonic_ns(),
        )

    def _ask(self, *request: object) -> Any:
        with suppress(ConnectionError):
            self._channel.send(request)
        return self._receive()

    def _receive(self) -> Any:
        # Its forked workers hold the socket open, so its end would not show there.
        while not select.select([self._channel.connection], [], [], _POLL_SECONDS)[0]:
            if not is_alive(self._pid):
                break
        reply = self._channel.receive(dict[str, Any]) if is_alive(self._pid) else None
        if reply is None:
            self._fail("the job's process died while its loader ran")
        if "refusal" in reply:
            raise notes.Refusal(reply["refusal"])
        if "traceback" in reply:
            cause = reply["traceback"].strip().splitlines()[-1]
            error = Error(f"the job's loader failed with {cause}")
            vars(error)["__notes__"] = [reply["traceback"].rstrip()]
            raise error
        return reply.get("answer")

    def _fail(self, cause: str) -> NoReturn:
        with (self._folder / "output").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 20_000))
            lines = os.fsdecode(file.read()).splitlines()[-_LINES_OF_OUTPUT:]
        error = Error(f"--job: {cause}")
        if lines:
            vars(error)["__notes__"] = ["\n  ".join(["The end of the job's output:", *lines])]
        raise error
