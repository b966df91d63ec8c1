"""Makes a user's loader, and feeds its batches to the timing loop."""

import inspect
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

from dbthroughput import notices
from dbthroughput.errors import Error, UsageError
from dbthroughput.hook.notes import Refusal
from dbthroughput.hook.passes import Passes
from dbthroughput.measure.drivers.histogram import Histogram
from dbthroughput.measure.drivers.user_code import with_traceback
from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.messages import DriverTotals
from dbthroughput.measure.workload import Workload
from dbthroughput.notices import Notice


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
    """Keeps the books on a loader's batches, and gives them to the consumer."""

    def __init__(
        self,
        passes: Passes,
        workload: Workload,
        consumer: Callable[..., object] | None,
        warn: Callable[[Notice], None],
        on_batch: Callable[[], None],
    ) -> None:
        self._passes, self._workload, self._consumer = passes, workload, consumer
        self._warn, self._on_batch = warn, on_batch
        self.restart()

    def restart(self) -> None:
        self.tally, self.latencies = DriverTotals(), Histogram() if self._workload.latency else None
        self.end_pass()

    def end_pass(self) -> None:
        self._passes.end_pass()
        self._index = self._samples = 0

    def next_batch(self) -> int | None:
        """Returns its number of samples, or None at the end of a pass."""
        tally, flag = self.tally, self._workload.subject.flag
        try:
            fetch = self._passes.fetch()
        except (Error, Refusal):
            raise
        except (Exception, SystemExit) as error:
            place = f"{flag} failed at batch {self._index + 1:,} of a pass"
            raise with_traceback(Error, place, error) from None
        if fetch.samples is None:
            if not self._samples:
                raise Error(f"{flag}: {self._workload.source} gave no samples in a whole pass")
            self._index = self._samples = 0
            tally.restart_ns += fetch.waited_ns
            return None
        if not self._index:
            tally.first_batches += 1
            tally.first_batch_ns += fetch.waited_ns
            if fetch.fetch_ns:
                tally.restart_ns += max(0, fetch.waited_ns - fetch.fetch_ns)
            if fetch.is_assumed:
                self._warn(notices.ASSUMED_BATCH_SIZE)
        self._on_batch()
        if self.latencies is not None:
            self.latencies.add(fetch.waited_ns)
        self._index, self._samples = self._index + fetch.batches, self._samples + fetch.samples
        tally.batches += fetch.batches
        tally.fetch_ns += fetch.fetch_ns
        tally.collate_ns += fetch.collate_ns
        tally.fetch_cpu_ns += fetch.cpu_ns
        if self._consumer:
            self._consume(self._consumer, self._passes.batch)
        return fetch.samples

    def prime(self) -> None:
        """Takes the first batch, and keeps only the wait for it."""
        self.next_batch()
        self.tally = DriverTotals(first_batches=1, first_batch_ns=self.tally.first_batch_ns)

    def _consume(self, consumer: Callable[..., object], batch: object) -> None:
        start = perf_counter_ns()
        try:
            consumer(batch)
        except (Exception, SystemExit) as error:
            raise with_traceback(
                Error, f"--consumer failed on batch {self._index:,}", error
            ) from None
        self.tally.consumer_ns += perf_counter_ns() - start
