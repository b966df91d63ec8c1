"""Takes batches from a loader, pass after pass. `--loader` and `--job` both go through here."""

from __future__ import annotations

import gc
import signal
import sys
from contextlib import ExitStack
from functools import partial
from time import perf_counter_ns
from typing import Any, Callable, Iterator, NamedTuple

from . import digests, pytorch, survey
from .counting import SampleCounter
from .objects import Looking
from .pages import unmap

UNMAP = signal.SIGWINCH  # any other process ignores it
_END = object()
_LIBRARIES = ("torch", "tensorflow", "datasets", "lmdb")


class Fetch(NamedTuple):
    samples: int | None  # None at the end of a pass
    waited_ns: int
    is_assumed: bool = False  # a short batch would count as a full one
    # Where batches are dropped, what making this one took.
    fetch_ns: int = 0
    collate_ns: int = 0
    cpu_ns: int = 0
    batches: int = 1  # that it stands for


class Passes:
    """`build` returns the loader, and is called again only if that is used up.

    What its methods take and return can be sent as JSON.
    """

    _built: Any = None
    _loader: Any = None  # with this run's settings
    _batches: Iterator[object] | None = None
    batch: object = None
    """A job holds each batch until the next has come, which changes what malloc gives back."""
    start_worker: Callable[[], object] | None = None
    _survey_share = 0.0

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build, Looking.may_run_users_code = build, True
        self._changes = ExitStack()  # those that a trial makes to PyTorch
        self._worker_starts: list[Callable[[], object]] = []

    def prepare(self, folder: str, survey_share: float) -> None:
        """Says how closely the next run is surveyed, and where its reports go."""
        self.release()
        self._folder, self._worker_starts = folder, []
        survey.stop()
        self._survey_share = survey_share
        if survey_share:
            self._worker_starts.append(partial(survey.start, folder, survey_share))

    def begin(
        self,
        settings: dict[str, Any],
        batch_size: int | None,
        epoch: int,
        reseeds: bool,
        drops_batches: bool,
    ) -> dict[str, Any] | None:
        """Starts a run. Returns the facts of a DataLoader."""
        self.release()
        self._settings, self._given, self._epoch = settings, batch_size, epoch
        self._reseeds, self._drops_batches = reseeds, drops_batches
        self._counter: SampleCounter | None = None
        self._is_used = False
        if self._survey_share:  # once it is built, since that may import PyTorch
            self._built = self._build() if self._built is None else self._built
            survey.start(self._folder, self._survey_share)
        loader = self._current()
        if not pytorch.is_data_loader(loader):
            return None
        return {**pytorch.facts_of(loader), "batches": pytorch.length_of(loader)}

    def versions(self) -> dict[str, str]:
        modules = filter(None, map(sys.modules.get, _LIBRARIES))
        return {x.__name__: str(x.__version__) for x in modules if hasattr(x, "__version__")}

    def fetch(self) -> Fetch:
        start = perf_counter_ns()
        is_surveyed = self._survey_share and not pytorch.is_data_loader(self._built)
        batch = survey.of_call(self._next) if is_surveyed else self._next()
        if batch is _END:
            self.end_pass()
            return Fetch(None, perf_counter_ns() - start)
        waited, index, counted = perf_counter_ns() - start, self._index, None
        self._index += 1
        if isinstance(batch, pytorch.Counted):
            batch, counted = batch
        self.batch = batch
        if isinstance(batch, pytorch.Fetched):
            return Fetch(1, waited, False, *batch)
        if self._sizes:
            return Fetch(self._sizes(index), waited)
        if counted is not None and self._trusts_collating:
            return Fetch(counted, waited)
        assert self._counter
        return Fetch(self._counter.count(batch), waited, self._counter.is_assuming)

    def digests(self) -> dict[str, Any]:
        """Returns the fields of `Digests`. After a failure, the loader is fit for other runs."""
        try:
            return self._digests()
        except Exception as error:
            cause = str(error).strip().rpartition("\n")[2]
            return {"failure": f"{type(error).__name__}: {cause}"}
        finally:
            self.release()

    def _digests(self) -> dict[str, Any]:
        loader = self._current()
        digests.seed_own_generators(loader, self._epoch)
        is_torch = pytorch.is_data_loader(loader)
        workers = max(1, loader.num_workers) if is_torch else 1
        draws, is_indexed = digests.DRAWS * workers, False
        if is_torch and (is_indexed := pytorch.kind_of(loader.dataset) != "iterable"):
            name = "sampler" if loader.batch_sampler is None else "batch_sampler"
            probe = digests.Probe(getattr(loader, name), workers)
            self._loader = pytorch.with_settings(loader, {name: probe})
        found: dict[str, Any] = {"batches": [], "draws": [], "seeded_draws": [], "workers": workers}
        positions = digests.file_positions() if workers > 1 else {}
        for _ in range(digests.PASSES):
            own: list[int] = []
            count = 2 * draws + digests.BATCHES if is_indexed else max(draws, digests.BATCHES)
            while len(own) < count and (batch := self._next()) is not _END:
                own.append(digests.digest_of(pytorch.without_count(batch)))
                for file, position in digests.file_positions().items() if positions else ():
                    if positions.get(file, position) != position:
                        found["shared_file"] = file.partition(" ")[2]
            self.end_pass()
            found["batches"].append(own[2 * draws * is_indexed :][: digests.BATCHES])
            found["draws"].append([own[x:draws:workers] for x in range(workers)])
            if is_indexed:
                seeded = own[draws : 2 * draws]
                found["seeded_draws"].append([seeded[x::workers] for x in range(workers)])
        return found

    def end_pass(self) -> None:
        """Dropping a DataLoader's iterator ends its workers."""
        self._batches = self.batch = None

    def release(self) -> None:
        """Also ends the workers that persist."""
        self.end_pass()
        self._loader = None
        self._changes.close()
        survey.flush()

    def reopen(self, has_children: bool) -> None:
        """Workers that persist keep pages mapped, so a cold pass starts new ones."""
        self.release()
        if has_children and not pytorch.is_data_loader(self._built):
            self._drop()
        self._current()

    def unmap(self, names: list[str]) -> None:
        unmap(names)

    def unmap_on_signal(self, names: list[str]) -> None:
        """Only a process itself can unmap its pages. Those that fork inherit this."""
        signal.signal(UNMAP, lambda *_: unmap(names))
        signal.siginterrupt(UNMAP, False)

    def _next(self) -> object:
        return self._first_batch() if self._batches is None else next(self._batches, _END)

    def _first_batch(self) -> object:
        """An iterable may be good for only one pass, and is then made anew."""
        for anew in (False, True) if self._is_used else (False,):
            self._batches = loader = None  # the old one must be gone before a new one is made
            loader = self._for_a_pass(anew)
            with pytorch.requiring_settings(loader, {} if self._is_used else self._settings):
                self._batches = iter(loader)
                batch = next(self._batches, _END)
            if batch is not _END:
                break
        self._is_used, self._index, is_torch = True, 0, pytorch.is_data_loader(loader)
        declared = pytorch.declared_size(loader) if is_torch else None
        self._trusts_collating = self._given in (None, declared)
        self._sizes = pytorch.batch_sizes(loader) if is_torch and self._trusts_collating else None
        self._counter = self._counter or SampleCounter(self._given, declared)
        return batch

    def _for_a_pass(self, anew: bool) -> Any:
        if anew:
            self._drop()
        if self._reseeds:
            digests.seed_globals(self._epoch)
        loader = self._current()
        pytorch.set_epoch(loader, self._epoch)
        self._epoch += 1
        if hasattr(type(loader), "__next__"):  # it cannot start over
            self._built = self._loader = None
        return loader

    def _current(self) -> Any:
        if self._built is None:
            self._built = self._build()
        if self._loader is None:
            loader = self._built
            # Always a copy, so that dropping it ends any workers that persist.
            if self._settings or pytorch.is_data_loader(loader):
                loader = pytorch.counting(pytorch.with_settings(loader, self._settings))
                for start in filter(None, [self.start_worker, *self._worker_starts]):
                    loader = pytorch.with_worker_start(loader, start)
                if self._drops_batches:
                    loader = self._changes.enter_context(pytorch.dropping_batches(loader))
            self._loader = loader
        return self._loader

    def _drop(self) -> None:
        """LMDB may refuse to open a file again before the old loader is gone."""
        self.release()
        self._built = None
        gc.collect()
