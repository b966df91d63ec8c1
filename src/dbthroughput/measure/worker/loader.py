"""Builds a user's loader in a worker, and gives its one reader a driver over that."""

import gc
import multiprocessing
import os
import random
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from dbthroughput import notices
from dbthroughput.backends.faults import errors_about
from dbthroughput.measure.compiled.loop import stop_on_sigterm
from dbthroughput.measure.drivers.batches import LoaderDriver
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.drivers.user_code import UserCode
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.loaders import pytorch
from dbthroughput.measure.loaders.feed import Feed, LoaderFunction
from dbthroughput.measure.loaders.watcher import Watcher
from dbthroughput.measure.messages import Listing, Opened, Start
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.worker.readers import ReaderThread
from dbthroughput.measure.worker.subject import OpenSubject
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel
from dbthroughput.system.family import descendants, signal_descendants

_UNMAP = signal.SIGURG  # any other process ignores it
_LIBRARIES = ("torch", "tensorflow", "datasets", "lmdb")


class OpenLoader(OpenSubject):
    _built: Any = None  # as the user's function returned it
    _loader: Any = None  # with this run's settings
    _feed: Feed | None = None
    _is_frozen = False

    def __init__(self, start: Start, meter: Meter, code: UserCode, channel: Channel) -> None:
        super().__init__(start, meter, code, channel)
        _restore_environment(start.temporary_folder)
        self._changes = ExitStack()  # those that a trial makes to PyTorch
        self._watcher = Watcher(channel, start.workload.loader_timeout)
        # Before any command, so that the two sides of a comparison import at the same time.
        with meter.loading_code():
            function = code.load("loader", start.workload.loader or "")
        self._function = LoaderFunction(function, start.workload, start.worker, start.workers)

    def open(self) -> Opened:
        self.files = self.files or self._start.files.files()
        self._meter.start_counting()
        self._watcher.reset()
        self._epoch = self._workload.seed  # which differs only between the runs of one command
        if self._workload.cache_policy.holds:
            # Only a process itself can unmap its pages. Those that fork inherit this.
            signal.signal(_UNMAP, lambda *_: page_cache.unmap(self.files))
            signal.siginterrupt(_UNMAP, False)
        with self._meter.loading_code("open"):
            loader = self._current()
        if self._start.workers > 1 and not self._function.takes_rank:
            self._channel.warn(notices.SAME_SAMPLES_IN_LOADERS)
        modules = filter(None, map(sys.modules.get, _LIBRARIES))
        return self._report_opened(
            {x.__name__: str(x.__version__) for x in modules if hasattr(x, "__version__")},
            engine=self._workload.engine,
            process_group=os.getpgrp(),
            data_loader=pytorch.facts_of(loader) if pytorch.is_data_loader(loader) else None,
        )

    def assign(self, listing: Listing | None) -> Iterator[tuple[ReaderThread, Driver]]:
        workload, consumer = self._workload, None
        if workload.consumer:
            with self._meter.loading_code():
                consumer = self._code.load("consumer", workload.consumer)
        warn = self._channel.warn
        self._feed = Feed(self._for_a_pass, workload, consumer, warn, self._watcher.note_batch)
        reader = ReaderThread(0, workload, self._channel, self.explaining_errors)
        yield reader, LoaderDriver(self._feed)

    def reopen(self) -> None:
        """Workers that persist keep pages mapped, so a cold pass starts new ones."""
        self._release_loader()
        if any(descendants(os.getpid())) and not pytorch.is_data_loader(self._built):
            self._drop()
        with self._meter.phase("open"):
            self._current()

    def unmap(self) -> None:
        super().unmap()
        signal_descendants(_UNMAP)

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

    def prepare_profile(self) -> None:
        if self._workload.profiler == "pyinstrument":  # workers save their samples as they end
            self._release_loader()

    def finish(self) -> int:
        self._watcher.sample_memory()
        self._release_loader()
        page_cache.unmap(self.files)  # another worker may want to evict them
        return self._watcher.peak_memory

    def explaining_errors(self) -> AbstractContextManager[None]:
        return errors_about(self._start.files.name)

    def _for_a_pass(self, anew: bool) -> Any:
        if anew:
            self._drop()
        if trial := self._start.trial:
            _seed_all(trial.seed)
            self._epoch, trial.seed = trial.seed, trial.seed + 1
        loader = self._current()
        pytorch.set_epoch(loader, self._epoch)
        self._epoch += 1
        if isinstance(loader, Iterator):  # it cannot start over
            self._built = self._loader = None
        return loader

    def _current(self) -> Any:
        if self._built is None:
            self._build()
        if self._loader is None:
            self._loader, trial = self._built, self._start.trial
            # Always a copy, so that dropping it ends any workers that persist.
            if self._workload.dataloader or pytorch.is_data_loader(self._built):
                settings = typed_values(self._workload.dataloader)
                self._loader = pytorch.counting(pytorch.with_settings(self._built, settings))
                if self._workload.profiler == "pyinstrument" and not self._start.worker:
                    from dbthroughput.measure.profilers.pyinstrument import profile_this_child

                    self._loader = pytorch.with_worker_start(self._loader, profile_this_child)
                if trial and trial.drops_batches:
                    self._loader = self._changes.enter_context(
                        pytorch.dropping_batches(self._loader)
                    )
        return self._loader

    def _build(self) -> None:
        self._built = self._function()

    def _thaw(self) -> None:
        if self._is_frozen:
            self._is_frozen = False
            signal_descendants(signal.SIGCONT)

    def _release_loader(self) -> None:
        self._thaw()
        if self._feed:
            self._feed.end_pass()
        self._changes.close()
        self._loader = None

    def _drop(self) -> None:
        """LMDB may refuse to open a file again before the old loader is gone."""
        self._release_loader()
        self._built = None
        gc.collect()


def _restore_environment(temporary_folder: str | None) -> None:
    """Lets the loader run as it would in a job."""
    # Killed processes leave their sockets behind, so those still go into our own folder.
    vars(multiprocessing.current_process())["_config"]["tempdir"] = os.environ.pop("TMPDIR")
    if temporary_folder is not None:
        os.environ["TMPDIR"] = temporary_folder
    tempfile.tempdir = None
    stop_on_sigterm()
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))


def _seed_all(seed: int) -> None:
    """With one seed, most loaders read the same samples again."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
