"""Makes a user's loader, and takes batches from it pass after pass."""

import inspect
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any

from dbthroughput import notices
from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.drivers.histogram import Histogram
from dbthroughput.measure.drivers.user_code import with_traceback
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.loaders import pytorch
from dbthroughput.measure.loaders.counting import SampleCounter
from dbthroughput.measure.messages import DriverTotals
from dbthroughput.measure.workload import Workload
from dbthroughput.notices import Notice

_END = object()


class LoaderFunction:
    def __init__(
        self, function: Callable[..., Any], workload: Workload, rank: int, ranks: int
    ) -> None:
        self._function, self._name, self._path = function, workload.loader, workload.path
        self._keywords = typed_values(workload.loader_arg)
        self.takes_rank = False
        try:
            signature = inspect.signature(function)
        except ValueError:  # some built-in functions have none
            return
        places = {"rank": rank, "world_size": ranks}
        self._keywords = {
            k: v for k, v in places.items() if k in signature.parameters
        } | self._keywords
        self.takes_rank = "rank" in signature.parameters
        try:
            signature.bind(self._path, **self._keywords)
        except TypeError as error:
            raise UsageError(
                f"--loader: {self._name} must take the path, and each --loader-arg NAME=VALUE "
                f"as a keyword ({error})"
            ) from None

    def __call__(self) -> Any:
        try:
            loader = self._function(self._path, **self._keywords)
        except (Exception, SystemExit) as error:
            raise with_traceback(Error, f"--loader: {self._name} failed", error) from None
        if not any(hasattr(type(loader), name) for name in ("__iter__", "__getitem__")):
            kind = "None" if loader is None else type(loader).__name__
            raise Error(f"--loader: {self._name} returned {kind}, which has no batches to iterate")
        return loader


class Feed:
    """`loader` gives the iterable for a pass; with True, it must make a new one."""

    def __init__(
        self,
        loader: Callable[[bool], Any],
        workload: Workload,
        consumer: Callable[..., object] | None,
        warn: Callable[[Notice], None],
        on_batch: Callable[[], None],
    ) -> None:
        self._loader, self._workload, self._consumer = loader, workload, consumer
        self._warn, self._on_batch = warn, on_batch
        self._counter: SampleCounter | None = None
        self._is_used = False
        self.restart()

    def restart(self) -> None:
        self.tally, self.latencies = DriverTotals(), Histogram() if self._workload.latency else None
        self.end_pass()

    def end_pass(self) -> None:
        """Dropping a DataLoader's iterator ends its workers."""
        self._batches: Iterator[object] | None = None
        self._index = self._samples = 0
        self._last_batch: object = None

    def next_batch(self) -> int | None:
        """Returns its number of samples, or None at the end of a pass."""
        start, tally = perf_counter_ns(), self.tally
        try:
            batch = self._first_batch() if self._batches is None else next(self._batches, _END)
        except Error:
            raise
        except (Exception, SystemExit) as error:
            place = f"--loader failed at batch {self._index + 1:,} of a pass"
            raise with_traceback(Error, place, error) from None
        if batch is _END:
            if not self._samples:
                raise Error(f"--loader: {self._workload.loader} gave no samples in a whole pass")
            self.end_pass()
            tally.restart_ns += perf_counter_ns() - start
            return None
        waited = perf_counter_ns() - start
        # A job holds each batch until the next has come, which changes what malloc gives back.
        self._last_batch = batch
        if not self._index:
            tally.first_batches += 1
            tally.first_batch_ns += waited
            if isinstance(batch, pytorch.Fetched):
                tally.restart_ns += max(0, waited - batch.fetch_ns)
        self._on_batch()
        if self.latencies is not None:
            self.latencies.add(waited)
        counted = None
        if isinstance(batch, pytorch.Counted):
            batch, counted = batch
        samples = self._count(batch, counted)
        self._index, self._samples = self._index + 1, self._samples + samples
        tally.batches += 1
        if self._consumer:
            self._consume(self._consumer, batch)
        return samples

    def prime(self) -> None:
        """Takes the first batch, and keeps only the wait for it."""
        self.next_batch()
        self.tally = DriverTotals(first_batches=1, first_batch_ns=self.tally.first_batch_ns)

    def _first_batch(self) -> object:
        """An iterable may be good for only one pass, and is then made anew."""
        settings = typed_values(self._workload.dataloader)
        for anew in (False, True) if self._is_used else (False,):
            self._batches = loader = None  # the old one must be gone before a new one is made
            loader = self._loader(anew)
            with pytorch.requiring_settings(loader, {} if self._is_used else settings):
                self._batches = iter(loader)
                batch = next(self._batches, _END)
            if batch is not _END:
                break
        self._is_used = True
        self._prepare_counting(loader)
        return batch

    def _prepare_counting(self, loader: Any) -> None:
        given, declared, is_torch = self._workload.batch_size, None, pytorch.is_data_loader(loader)
        if is_torch:
            declared = loader.batch_size or getattr(loader.batch_sampler, "batch_size", None)
        self._trusts_collating = given in (None, declared)
        self._sizes = pytorch.batch_sizes(loader) if is_torch and self._trusts_collating else None
        self._counter = self._counter or SampleCounter(given, declared)

    def _count(self, batch: object, collated: int | None) -> int:
        if isinstance(batch, pytorch.Fetched):
            self.tally.fetch_ns += batch.fetch_ns
            self.tally.collate_ns += batch.collate_ns
            self.tally.fetch_cpu_ns += batch.cpu_ns
            return 1
        if self._sizes:
            return self._sizes(self._index)
        if collated is not None and self._trusts_collating:
            return collated
        assert self._counter
        samples = self._counter.count(batch)
        if not self._index and self._counter.is_assuming:
            self._warn(notices.ASSUMED_BATCH_SIZE)
        return samples

    def _consume(self, consumer: Callable[..., object], batch: object) -> None:
        start = perf_counter_ns()
        try:
            consumer(batch)
        except (Exception, SystemExit) as error:
            raise with_traceback(
                Error, f"--consumer failed on batch {self._index:,}", error
            ) from None
        self.tally.consumer_ns += perf_counter_ns() - start
