"""Takes batches from a loader, pass after pass. `--loader` and `--job` both go through here."""

from __future__ import annotations

import gc
import os
import random
import signal
import sys
from contextlib import ExitStack
from functools import partial
from time import perf_counter_ns
from typing import Any, Callable, Iterator, NamedTuple

from . import edits, probes, pytorch, survey
from .counting import SampleCounter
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
    _edit: dict[str, Any] | None = None
    _survey_share, _is_exact = 0.0, True

    def __init__(self, build: Callable[[], Any]) -> None:
        self._build = build
        self._changes = ExitStack()  # those that a trial makes to PyTorch, and to the user's code
        self._worker_starts: list[Callable[[], object]] = []

    def prepare(self, folder: str, edit: dict[str, Any] | None, survey_share: float) -> None:
        """Says what the next run tries, and how closely it is surveyed. Both use that folder."""
        self.release()
        self._folder, self._edit, self._worker_starts = folder, edit, []
        survey.stop()
        self._survey_share = survey_share
        if edit:
            self._worker_starts.append(partial(edits.apply_in_a_worker, edit, folder, os.getpid()))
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
        return pytorch.facts_of(loader) if pytorch.is_data_loader(loader) else None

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

    def first_batches(self, most: int, seconds: float) -> dict[str, Any]:
        """Digests them, with every generator that we can find seeded alike.

        An edit that does not suit the loader fails here, and leaves it fit for other trials.
        """
        found: list[int | None] = []
        try:
            _seed_generators(self._current(), self._epoch)
            until = perf_counter_ns() + seconds * 1e9
            while len(found) < most and self.fetch().samples is not None:
                found.append(probes.digest(_on_the_cpu(self.batch)))
                most = most if perf_counter_ns() < until else 0
        except Exception as error:
            if not self._edit:
                raise
            cause = str(error).strip().rpartition("\n")[2]
            return {"failure": f"{type(error).__name__}: {cause}"}
        finally:
            self.release()
        return {"digests": found if None not in found and self._is_exact else []}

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
            _seed_all(self._epoch)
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
            loader, self._is_exact = self._built, True
            if self._edit:
                applied = edits.Applied(self._edit, self._folder, self._changes)
                loader, self._is_exact = applied.changed(loader), applied.is_exact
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


def _on_the_cpu(batch: Any) -> Any:
    if isinstance(batch, dict):
        batch = list(batch.values())
    if isinstance(batch, (list, tuple)):
        return list(map(_on_the_cpu, batch))
    return batch.cpu() if hasattr(batch, "is_cpu") else batch


def _seed_generators(loader: Any, seed: int) -> None:
    """Those that the user has made. The garbage collector does not know PyTorch's."""
    numpy_random: Any = sys.modules.get("numpy.random")
    for each in gc.get_objects():
        if numpy_random and issubclass(type(each), numpy_random.BitGenerator):
            each.state = type(each)(seed).state
        elif type(each) is random.Random:
            each.seed(seed)
    for owner in (loader, getattr(loader, "sampler", None)):
        if hasattr(generator := getattr(owner, "generator", None), "manual_seed"):
            generator.manual_seed(seed)  # type: ignore[union-attr]


def _seed_all(seed: int) -> None:
    """With one seed, most loaders read the same samples again."""
    random.seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
