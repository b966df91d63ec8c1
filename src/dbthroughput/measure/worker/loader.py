"""Builds a user's loader in a worker, and gives its one reader a driver over that."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from dbthroughput import notices
from dbthroughput.backends.faults import errors_about
from dbthroughput.errors import UsageError
from dbthroughput.hook import survey
from dbthroughput.hook.notes import Refusal
from dbthroughput.hook.passes import UNMAP, Passes
from dbthroughput.measure.compiled.loop import stop_on_sigterm
from dbthroughput.measure.drivers.batches import LoaderDriver
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.drivers.user_code import UserCode
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.loaders.feed import Feed, LoaderFunction
from dbthroughput.measure.loaders.watcher import Watcher
from dbthroughput.measure.messages import Digests, Listing, Opened, Start
from dbthroughput.measure.profilers import SAMPLER, Profiler, format_of, sampler
from dbthroughput.measure.subject import DataLoaderFacts
from dbthroughput.measure.survey import take_reports
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.worker.readers import ReaderThread
from dbthroughput.measure.worker.subject import OpenSubject
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel
from dbthroughput.system.family import descendants, signal_descendants


class OpenLoader(OpenSubject):
    _feed: Feed | None = None
    _is_frozen = False
    _knows_its_rank: bool

    def __init__(self, start: Start, meter: Meter, code: UserCode, channel: Channel) -> None:
        super().__init__(start, meter, code, channel)
        scratch = os.environ["TMPDIR"]
        _restore_environment(start.temporary_folder)
        self._watcher = Watcher(channel, start.workload.loader_timeout)
        self._reports = Path(tempfile.mkdtemp(dir=scratch))
        self._passes = self._make_passes(scratch)

    def renew(self, start: Start, meter: Meter) -> None:
        super().renew(start, meter)
        self._feed = None

    def open(self) -> Opened:
        workload, trial, passes = self._workload, self._start.trial, self._passes
        self.files = self.files or self._start.files.files()
        self._meter.start_counting()
        self._watcher.reset()
        if workload.cache_policy.holds:
            passes.unmap_on_signal(self._real_names)
        with self._meter.loading_code("open"):
            is_thorough, is_profiled = trial and trial.is_surveyed, workload.profiler == SAMPLER
            share = survey.THOROUGH if is_thorough else survey.LIGHT * is_profiled
            passes.prepare(str(self._reports), share)
            # The seed differs only between the runs of one command.
            facts = passes.begin(
                typed_values(workload.dataloader),
                workload.batch_size,
                trial.seed if trial else workload.seed,
                bool(trial),
                bool(trial and trial.drops_batches),
            )
        if self._start.workers > 1 and not self._knows_its_rank:
            self._channel.warn(notices.SAME_SAMPLES_IN_LOADERS)
        return self._report_opened(
            passes.versions(),
            engine=workload.engine,
            process_groups=[os.getpgrp()],
            data_loader=facts and DataLoaderFacts(**facts),
        )

    def assign(self, listing: Listing | None) -> Iterator[tuple[ReaderThread, Driver]]:
        workload, consumer = self._workload, None
        if workload.consumer:
            with self._meter.loading_code():
                consumer = self._code.load("consumer", workload.consumer)
        warn = self._channel.warn
        self._feed = Feed(self._passes, workload, consumer, warn, self._watcher.note_batch)
        reader = ReaderThread(0, workload, self._channel, self.explaining_errors)
        yield reader, LoaderDriver(self._feed)

    def reopen(self) -> None:
        self._release_loader()
        with self._meter.phase("open"):
            self._passes.reopen(any(descendants(os.getpid())))
        self._passes.unmap(self._real_names)

    def unmap(self) -> None:
        super().unmap()
        signal_descendants(UNMAP)

    @contextmanager
    def only_while_timed(self) -> Iterator[None]:
        self._thaw()
        yield
        self._is_frozen = True
        signal_descendants(signal.SIGSTOP)

    def prepare_round(self) -> None:
        if self._feed and (trial := self._start.trial) and trial.is_primed:
            trial.is_primed = False
            self._feed.prime()

    def start_profiler(self, resources: ExitStack, lifeline: int) -> Profiler:
        if self._workload.profiler != SAMPLER:
            return super().start_profiler(resources, lifeline)
        return sampler.Profiler(format_of(self._workload), partial(take_reports, self._reports))

    def digests(self) -> Digests:
        with self._meter.loading_code():
            return Digests(**self._passes.digests())

    def reports(self) -> list[Any]:
        return list(take_reports(self._reports))

    def prepare_profile(self) -> None:
        if self._workload.profiler != "py-spy":  # workers save their samples as they end
            self._release_loader()

    def finish(self) -> int:
        self._watcher.sample_memory()
        self._release_loader()
        self._passes.unmap(self._real_names)  # another worker may want to evict them
        return self._watcher.peak_memory

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        with errors_about(self._start.files.name):
            try:
                yield
            except Refusal as refusal:
                raise UsageError(str(refusal)) from None

    def _make_passes(self, scratch: str) -> Passes:
        start = self._start
        # Before any command, so that the two sides of a comparison import at the same time.
        with self._meter.loading_code():
            function = self._code.load("loader", start.workload.loader or "")
        build = LoaderFunction(function, start.workload, start.worker, start.workers)
        self._knows_its_rank, passes = build.takes_rank, Passes(build)
        if start.workload.profiler == "pyinstrument" and not start.worker:
            from dbthroughput.measure.profilers.pyinstrument import profile_this_child

            passes.start_worker = profile_this_child
        return passes

    @property
    def _real_names(self) -> list[str]:
        return page_cache.real_names(tuple(self.files))

    def _thaw(self) -> None:
        if self._is_frozen:
            self._is_frozen = False
            signal_descendants(signal.SIGCONT)

    def _release_loader(self) -> None:
        self._thaw()
        if self._feed:
            self._feed.end_pass()
        self._passes.release()


def _restore_environment(temporary_folder: str | None) -> None:
    """Lets the loader run as it would in a job."""
    # Killed processes leave their sockets behind, so those still go into our own folder.
    vars(multiprocessing.current_process())["_config"]["tempdir"] = os.environ.pop("TMPDIR")
    if temporary_folder is not None:
        os.environ["TMPDIR"] = temporary_folder
    tempfile.tempdir = None
    stop_on_sigterm()
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
