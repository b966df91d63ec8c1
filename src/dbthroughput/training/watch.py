"""`watch`: follows a job while it runs as it would without us."""

import os
import tempfile
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from dbthroughput import __version__, notices
from dbthroughput.analysis.watched import WaitingGate, Watch
from dbthroughput.errors import Error
from dbthroughput.measure.result import DataFacts
from dbthroughput.system.descendants import descendants
from dbthroughput.system.family import Use, use_of
from dbthroughput.system.foreground import ForegroundJob, inherited_environment
from dbthroughput.system.machine import describe_machine
from dbthroughput.system.reference import Reference
from dbthroughput.system.shell import shell_command
from dbthroughput.training import data
from dbthroughput.training.findings import findings_of, symptoms_of
from dbthroughput.training.hook.events import SLOTS
from dbthroughput.training.hotspots import cause_of, hotspots_of
from dbthroughput.training.loaders import is_handed_over, training_among, why_no_training
from dbthroughput.training.profile import Profile, Profiles
from dbthroughput.training.recording import Failed, Process, Recording
from dbthroughput.training.source import source_of
from dbthroughput.training.timeline import Stream
from dbthroughput.training.waiting import concluded, ranks_of

_POLL_SECONDS = 0.2
_NOT_SAMPLED = (
    "No main thread was seen to ask for a batch: the job hardly waits, is not training now, or has "
    "no DataLoader. Try a longer --duration, or --fetch FILE.py:FUNCTION"
)


class Request(Struct, frozen=True, kw_only=True):
    command: str  # our own
    fetch: str | None = None
    batch_size: int | None = None
    max_waiting: float | None = None


class CannotStart(Error):
    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"cannot run {program}: {error.strerror}")
        self.status = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell


def watch_command(
    words: Sequence[str],
    request: Request,
    ignored_signals: Collection[int],
    on_progress: Callable[[Callable[[], Watch]], None],
) -> tuple[Watch, Profile, int]:
    """Runs and watches a job. Returns the result, its loader's profile and its status.

    The status is negative for a signal. `on_progress` is called often, with a function that gives
    the result so far.
    """
    with tempfile.TemporaryDirectory(prefix="dbthroughput-", ignore_cleanup_errors=True) as folder:
        named = Reference.parse(request.fetch)
        fetch = named.in_file(Path(named.source).absolute()) if named.is_file else request.fetch
        settings = {"fetch": fetch, "batch_size": request.batch_size, "profiles": 1}
        recording = Recording(Path(folder), settings, keeps_batches=False)
        source_of.cache_clear()
        watcher = _Watcher(recording, _blank(shell_command(words), request))
        job = ForegroundJob(words, recording.environment(inherited_environment()), ignored_signals)
        try:
            job.start()
        except OSError as error:
            raise CannotStart(words[0], error) from None
        with closing(job):
            pause = _POLL_SECONDS
            while job.status is None:
                job.wait(pause)
                pause = watcher.guarded(on_progress)
        return watcher.last_result(job.status), watcher.profile, job.status


class _Watcher:
    def __init__(self, recording: Recording, blank: Watch) -> None:
        self._recording, self._blank = recording, blank
        self._data, self._profiles = _Data(), Profiles()
        self._fault: str | None = None
        self.profile = Profile()

    def guarded(self, on_progress: Callable[[Callable[[], Watch]], None]) -> float:
        """Returns how long to pause. Whatever goes wrong here, we must see the job to its end."""
        try:
            events = 0 if self._fault else self._look()
            on_progress(self.result)
        except Exception as error:
            self._fault, events = self._fault or f"{type(error).__name__}: {error}", 0
            for process in self._recording.living:  # or the rest would count as one long wait
                process.ended_ns = time.monotonic_ns()
        return 0 if events > SLOTS / 8 else _POLL_SECONDS / (10 if events > SLOTS / 100 else 1)

    def last_result(self, status: int) -> Watch:
        self._data.due = 0
        self.guarded(lambda result: None)
        return self.result(status if status >= 0 else 128 - status)

    def result(self, exit_status: int | None = None) -> Watch:
        recording, processes = self._recording, self._recording.processes()
        faults = [*(each.cause for each in recording.noted(Failed)), *filter(None, [self._fault])]
        warnings = [notices.HOOK_FAILED.format(cause=cause) for cause in faults[:1]]
        if any(stream.missed_batches for each in processes for stream in each.streams):
            warnings.append(notices.MISSED_BATCHES)
        so_far = replace(
            self._blank,
            warnings=tuple(warnings),
            exit_status=exit_status,
            world_size=max((each.world_size or 0 for each in processes), default=0) or None,
            complete=exit_status is not None and not faults,
        )
        why_none = recording.why_no_loader(self._blank.fetch)
        if exit_status != 0 and not faults:
            failed = f"The job ended with status {exit_status} before any batch was seen."
            why_none = failed if exit_status else "The job has not asked for a batch yet."
        watch = _result(so_far, processes, recording.origin_ns, self._data.facts, why_none)
        with self._profiling():
            streams = [x for each in processes for x in training_among(each.streams)]
            if main := max(streams, key=lambda each: each.blocked_ns, default=None):
                self.profile = self._profiles[main.facts.dataset]
                watch = _with_causes(watch, main, processes, self.profile)
        if cause := self._profiles.failure:
            return replace(
                watch, warnings=(*watch.warnings, notices.SAMPLER_FAILED.format(cause=cause))
            )
        return watch

    @contextmanager
    def _profiling(self) -> Iterator[None]:
        """Notes a failure to profile, so that the waiting is still reported without causes."""
        try:
            yield
        except Exception as error:
            self._profiles.failure = self._profiles.failure or f"{type(error).__name__}: {error}"

    def _look(self) -> int:
        recording = self._recording
        events = recording.poll()
        with self._profiling():
            self._profiles.add(recording.take_reports())
        for process in recording.living:
            process.sample()
        if time.monotonic() >= self._data.due and (
            streams := [x for each in recording.processes() for x in training_among(each.streams)]
        ):
            self._data.describe(recording.opened_by(streams), [x.pid for x in recording.living])
        return events


def _with_causes(
    watch: Watch, main: Stream, processes: Sequence[Process], profile: Profile
) -> Watch:
    """Adds the causes and hotspots of `main`, the loader for which the job waits most."""
    total = watch.summary
    if not (main.batches and total.waiting is not None and total.seconds):
        return watch
    symptoms = symptoms_of(
        profile,
        stream=main,
        waiting=total.waiting,
        batch_seconds=(main.blocked_ns + main.stepping_ns) / 1e9 / main.batches,
        is_in_background=is_handed_over(main, processes),
    )
    causes = tuple(cause_of(each, None) for each in findings_of(symptoms))
    return replace(watch, hotspots=hotspots_of(symptoms), causes=causes)


class _Data(data.DataFinder):
    facts: DataFacts | None = None

    def describe(self, opened: Sequence[str], pids: Sequence[int]) -> None:
        self.look(opened, pids)
        if self.path and not (self.facts and self.facts.path == self.path):
            with suppress(OSError, Error):  # the data is only described, and may be going away
                self.facts = data.describe(self.path, self.files)


def watch_process(pid: int, seconds: float, request: Request) -> Watch:
    from dbthroughput.training.running_job import rank_of, sample_streams

    family = {x: Process(x, rank_of(x), use_of(x)) for x in [pid, *descendants(pid)]}
    finder, job = _Data(), f"process {pid}"

    def meanwhile() -> None:
        time.sleep(_POLL_SECONDS)
        for process in family.values():
            process.sample()
        finder.describe([], [pid])

    with suppress(OSError):
        words = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0").split("\0")
        job = shell_command(words)
    blank = replace(_blank(job, request), is_sampled=True, complete=True)
    processes = []
    for own, streams in sample_streams(pid, seconds, request.fetch, meanwhile).items():
        processes.append(process := family.get(own) or Process(own, rank_of(own), Use()))
        process.streams = streams
    return _result(blank, processes, 0, finder.facts, _NOT_SAMPLED)


def _blank(job: str, request: Request) -> Watch:
    limit = request.max_waiting
    return Watch(
        command=request.command,
        job=job,
        fetch=request.fetch,
        warnings=(),
        complete=False,
        gate=None if limit is None else WaitingGate(max_waiting=limit),
        machine=describe_machine(None)
        | {"python": None, "versions": {"dbthroughput": __version__}},
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    )


def _result(
    blank: Watch,
    processes: Sequence[Process],
    origin_ns: int,
    found: DataFacts | None,
    why_no_loader: str,
) -> Watch:
    is_whole = blank.exit_status == 0 or blank.is_sampled
    ranks, loaders = ranks_of(processes, os.uname().nodename, origin_ns, is_whole)
    if not (found and found.fetches_are_counted):
        ranks = [replace(each, disk_bytes=None) for each in ranks]
    why_unknown = None if ranks else why_no_training(processes) or why_no_loader
    if not (ranks or is_whole) and any(x.role == "train" and not x.in_background for x in loaders):
        why_unknown = "The job has taken too few steps to tell."
    return concluded(
        replace(
            blank, ranks=tuple(ranks), loaders=tuple(loaders), data=found, why_unknown=why_unknown
        )
    )
