"""The worker's side of a trial. It takes the same commands as one that reads a database."""

import os
import signal
import time
from collections import Counter
from contextlib import ExitStack
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from dbthroughput import notices
from dbthroughput.backends.dataset import files_at
from dbthroughput.backends.faults import errors_about
from dbthroughput.errors import Error, UsageError
from dbthroughput.measure import messages
from dbthroughput.measure.compiled.loop import stop_on_sigterm, stop_requested
from dbthroughput.measure.drivers.user_code import UserCode
from dbthroughput.measure.profilers import SAMPLER, Profiler, format_of, start_profiler
from dbthroughput.measure.subject import DataLoaderFacts
from dbthroughput.measure.worker.cache import CacheWork
from dbthroughput.measure.worker.meter import Meter, report_opened
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel
from dbthroughput.system.family import fork_keeper
from dbthroughput.training import flame_graph, loaders
from dbthroughput.training.data import DataFinder
from dbthroughput.training.hook.checking import EPOCHS
from dbthroughput.training.job import Job, JobFailed
from dbthroughput.training.messages import Epoch, Observed, Parsed, Trial
from dbthroughput.training.profile import Profiles
from dbthroughput.training.recording import Loaded
from dbthroughput.training.thresholds import FEWEST_TRACES
from dbthroughput.training.timeline import Stream
from dbthroughput.training.timing import Timing
from dbthroughput.units import format_long_time


def serve(request: messages.Start, channel: Channel) -> None:
    fork_keeper(channel.connection.fileno())
    stop_on_sigterm()
    with errors_about(request.files.name), ExitStack() as resources:
        worker = TrialWorker(request, channel, resources)
        while command := channel.receive(messages.Command):
            answer = worker.carry_out(command)
            channel.send(messages.Done(worker.meter.phases, answer))
            if isinstance(command, messages.Finish):
                return


class TrialWorker:
    _profiler: Profiler | None = None

    def __init__(self, start: messages.Start, channel: Channel, resources: ExitStack) -> None:
        self._start, self._workload, self._channel = start, start.workload, channel
        self._trial, self._resources = msgspec.convert(start.trial or {}, Trial), resources
        self.meter, self._files = Meter(start), start.files.files()
        self._code = UserCode(bool(start.workload.python), start.checkout)
        self._cache = CacheWork(channel)
        evicted = tuple(self._files) * start.workload.cache_policy.evicts
        self._job = Job(start, self._trial, page_cache.real_names(evicted), channel)
        self._timing = Timing(self._job, start.workload, self._trial, self.meter, channel)
        self._data, self._observed = DataFinder(), Observed()

    def carry_out(self, command: messages.Command) -> Any:
        """Returns the answer."""
        if isinstance(command, messages.CacheCommand):
            return self._cache.carry_out(command, self._files, self.meter)
        match command:
            case messages.Open():
                return self._open()
            case messages.CheckCache():
                return page_cache.cached_fraction(self._files)
            case messages.WarmUp(seconds):
                with self.meter.phase("warmup"):
                    self._timing.warm_up(seconds or self._workload.warmup)
            case messages.AttachProfiler(lifeline) if self._workload.profiler == "py-spy":
                pid = self._job.pid
                self._profiler = start_profiler(self._workload, self._resources, lifeline, pid)
            case messages.Read():
                if not (answer := self._timing.read(command)).has_more:
                    self._after_timing()
                return answer
            case messages.Finish():
                return self._finish()
        return None

    def _open(self) -> messages.Opened:
        """Starts the job, and lets it run until its training loader is known.

        One that is known already pauses before its first fetch, so that the cache can be prepared.
        """
        job, trial, recording = self._job, self._trial, self._job.recording
        is_known = bool(trial.loaders or self._workload.loader)
        if is_known and trial.purpose == "time":
            job.orders.passes = 0
        job.orders.replays = trial.purpose == "replay"
        job.orders.traces = trial.purpose == "trace"
        job.start(self._code)
        job.wait(self._has_begun if is_known else self._has_found_training)
        if stop_requested():
            raise Error("the job was stopped during its set-up")
        if not (ranks := job.ranks()):
            why = loaders.why_no_training(recording.processes())
            job.fail(f"no loader was found. {why or recording.why_no_loader(self._workload.fetch)}")
        main = ranks[0][0]
        job.patience = trial.patience or job.patience
        facts = self._facts(main)
        self.meter.phases["set_up"] = (facts.set_up_until_ns - recording.origin_ns) / 1e9
        if trial.purpose in ("check", "trace", "replay"):
            self._experiment(trial.purpose)
        fields = asdict(main.facts) | {"dataset": main.facts.kind}
        return report_opened(
            self._start,
            self._files,
            recording.all[0].versions,
            engine=self._workload.engine,
            data_loader=msgspec.convert(fields, DataLoaderFacts) if main.facts.kind else None,
            job=facts,
        )

    def _has_begun(self) -> bool:
        self._require_in_time()
        self.meter.start_counting()
        return any(main.started_ns for main, *_ in self._job.ranks())

    def _has_found_training(self) -> bool:
        """Chooses the training loaders so far, and returns whether we can rely on that."""
        self._require_in_time()
        recording, is_named = self._job.recording, bool(self._workload.fetch)
        found = [loaders.training_among(list(x.timeline.streams.values())) for x in recording.all]
        streams = [each for own in found for each in own if each.batches]
        self._job.settings.loaders = list(dict.fromkeys(map(loaders.key_for, streams)))
        if not streams:
            self.meter.start_counting()
            return False
        self._timing.begin_round()
        self._data.look(recording.opened_by(streams), [each.pid for each in recording.living])
        if loaders.has_had_its_time(main := streams[0]) and not (main.learning_steps or is_named):
            self._channel.warn(notices.NO_BACKWARD_PASS)
        return loaders.is_certain(main, is_named)

    def _require_in_time(self) -> None:
        timeout = self._workload.loader_timeout
        is_late = time.monotonic_ns() - self._job.recording.origin_ns > 1e9 * timeout
        if is_late and self._workload.job and not self._job.ranks():
            self._job.fail(
                f"the job reached no training loader in {format_long_time(timeout)}; raise "
                "--loader-timeout, or if it has no DataLoader, give --fetch FILE.py:FUNCTION"
            )

    def _facts(self, main: Stream) -> messages.JobFacts:
        job, checkout = self._job, self._start.checkout
        if not self._trial.loaders:
            self._data.due = 0
            self._data.look(job.recording.opened_by([main]), [x.pid for x in job.recording.living])
        path = self._data.path
        for loaded in job.recording.noted(Loaded):
            self._code.files |= loaded.files
        if self._workload.job:
            script = os.path.realpath(job.folder / (job.recording.all[0].script or main.facts.file))
            files = script, os.path.realpath(main.facts.file)
            if checkout and not any(x.startswith(f"{checkout.folder}/") for x in files):
                raise UsageError(
                    f"--rev cannot take effect, since the job's code is not that of the commit "
                    f"{checkout.commit[:10]}; commit the script, and run it in {checkout.root}"
                )
            self._code.note_script(script)
        if path and not (self._start.files.parts or self._workload.path):
            self._files = files_at(path).files()
        began = main.started_ns or job.orders.paused_ns
        return messages.JobFacts(main.facts.file, main.facts.line, began, path)

    def _after_timing(self) -> None:
        job, main, observed = self._job, self._timing.main, self._observed
        observed.stream = replace(main, log=None, history={}, first_steps=[], step_squares=0)
        observed.is_in_background = loaders.is_handed_over(main, job.recording.processes())
        observed.longest_batch, observed.has_ended = self._timing.longest_batch, job.status == 0
        observed.pass_samples = self._timing.pass_samples
        span = self._timing.intervals.since_ns, self._timing.intervals.until_ns
        observed.timed_ns = *span, job.recording.pauses.running(*span)
        observed.counts_batches = any(job.uncounted)
        if self._trial.is_profiled and not stop_requested():
            self._experiment("trace")
        observed.reports, observed.parsed = job.reports[:], job.recording.noted(Parsed)
        if self._workload.profile and not self._start.worker:
            self._send_profile(main)
        if self._trial.replays and job.status is None and not stop_requested():
            self._experiment("replay")

    def _experiment(self, purpose: str) -> None:
        """Checks the data, traces, or times a replay. If the job fails, the answer is unknown."""
        job, deadline = self._job, time.monotonic() + self._trial.most_seconds

        def has_all_epochs() -> bool:
            counts = Counter(each.rank for each in job.recording.noted(Epoch) if not each.loader)
            is_whole = len(counts) >= len(job.ranks()) and min(counts.values()) >= EPOCHS
            return is_whole or time.monotonic() > deadline

        try:
            if purpose == "replay":
                self._observed.replayed_step = self._timing.replay()
            elif purpose == "trace":
                self._trace(deadline)
            else:
                job.wait(has_all_epochs)
        except JobFailed as error:
            self._observed.failure = error.reason

    def _trace(self, deadline: float) -> None:
        job, soonest = self._job, time.monotonic() + self._trial.least_seconds / 3
        dataset = job.ranks()[0][0].facts.dataset  # validation may come first

        def has_enough() -> bool:
            traces = sum("is_ordered" in x and x["dataset"] == dataset for x in job.reports)
            is_enough = traces >= FEWEST_TRACES and time.monotonic() > soonest
            return is_enough or traces > 20 * FEWEST_TRACES or time.monotonic() > deadline

        job.orders.traces = 1
        job.resume()
        job.wait(has_enough)
        job.orders.traces, self._observed.reports = 0, job.reports[:]
        self._observed.lacks_traces = job.status is not None

    def _send_profile(self, main: Stream) -> None:
        job = self._job
        if self._profiler:
            self._channel.send(self._profiler.finish())
        elif self._workload.profiler == SAMPLER:
            profile = Profiles(job.reports)[main.facts.dataset]
            content = flame_graph.render(flame_graph.stacks_of(profile), format_of(self._workload))
            self._channel.send(messages.Profiled(content, bool(profile.spans())))
        elif job.status is None:  # pyinstrument runs in the job, which sends the profile as it ends
            os.kill(job.pid, signal.SIGTERM)
            job.resume()
            os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)

    def _finish(self) -> messages.Finished:
        job, observed, intervals = self._job, self._observed, self._timing.intervals
        job.end()
        observed.loaders, observed.epochs = job.settings.loaders or [], job.recording.noted(Epoch)
        is_endless = observed.stream is not None and not observed.stream.passes
        return messages.Finished(
            crc32=0,
            peak_memory=job.peak_memory,
            latencies=intervals.latencies.buckets() if intervals.latencies else [],
            largest_latency=intervals.latencies.largest if intervals.latencies else 0,
            code=self._code.files,
            commit=self._code.commit() if self._start.worker == 0 else None,
            waits=intervals.waits,
            needs_no_pass=observed.has_ended or is_endless,
            trial=msgspec.to_builtins(observed),
        )
