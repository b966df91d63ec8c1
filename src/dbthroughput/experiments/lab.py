"""The experiments of `explain` that depend on its subject, and the budget that they keep to."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.analysis.explanation import Untested
from dbthroughput.analysis.verdicts import judged
from dbthroughput.backends.registry import Inapplicable
from dbthroughput.datasets.jobs import run_job
from dbthroughput.errors import Error
from dbthroughput.experiments.ceilings import FindCeilings, FoundCeilings, find_ceilings
from dbthroughput.experiments.pairing import Pairing, in_whole_runs
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool_runs
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.runs import Executor
from dbthroughput.measure.session import OutOfBytes
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.measure.workload import Workload
from dbthroughput.storage.traffic import USUAL_MAX_BYTES, Traffic

Value = TypeVar("Value")

OVERRUN = 0.1
RUNS_IN_A_BUDGET = 60
_SHARE_FOR_A_DOWNLOAD = 0.2  # of the bytes that may be fetched


class OutOfTime(Exception):
    pass


class Budget(Listener):
    """Stops an experiment that outlasts what it was allowed, and shows the progress."""

    def __init__(
        self, seconds: float, display: Listener, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.seconds = seconds
        self.listing_is_free, self.reserved = True, 0.0
        self._display, self._clock = display, clock
        self._started = self._clock()
        self._stop_at = math.inf

    @property
    def spent(self) -> float:
        return self._clock() - self._started

    @property
    def left(self) -> float:
        return self.seconds - self.reserved - self.spent

    def allow(self, seconds: float) -> None:
        """Allows this much from now on."""
        self._stop_at = self.spent + seconds
        self.show_progress()

    def show_progress(self) -> None:
        self._display.advanced(round(min(self.spent, self.seconds)), round(self.seconds))

    def waiting(self) -> None:
        if self.spent > self._stop_at:
            raise OutOfTime

    @contextmanager
    def starting(self, workload: Workload) -> Iterator[None]:
        started, stop_at, self._stop_at = self._clock(), self._stop_at, math.inf
        with self._display.starting(workload):
            yield
        self._started, self._stop_at = self._started + self._clock() - started, stop_at

    @contextmanager
    def listing(self, total: int | None) -> Iterator[Callable[[int], None]]:
        started, stop_at = self._clock(), self._stop_at
        if self.listing_is_free:
            self._stop_at = math.inf
        with self._display.listing(total) as advance:
            yield advance
        if self.listing_is_free:
            self._started += self._clock() - started
            self._stop_at = stop_at


class Lab(ABC):
    """Knows how to run one kind of subject briefly, and how to split its time."""

    evidence: Evidence  # from `start` on
    seconds: float  # of a short run
    # A run takes `overhead`, and `stretch` times its timed part, which lasts at least a batch.
    overhead, stretch, batch_seconds = 0.0, 1.0, 0.0
    checking_seconds = 0.0  # that `harm_of` may take

    def __init__(
        self, plan: Plan, min_rate: float | None, budget: Budget, executor: Executor
    ) -> None:
        self.plan, self.min_rate, self.budget, self.executor = plan, min_rate, budget, executor

    @abstractmethod
    def start(self) -> None:
        """Makes the first run."""

    @abstractmethod
    def split_time(self) -> None:
        """Gathers what `Evidence.shares` and the causes need, the most telling first."""

    @abstractmethod
    def trial(self, settings: Mapping[str, Any]) -> Plan:
        """Returns a short run of the job with these options changed."""

    def trial_of(self, change: Change, speedup: float = 1) -> Plan:
        """`speedup` is what it is expected to gain."""
        return self.trial(change.settings)

    def make_data_for(self, change: Change) -> bool:
        """Makes any copy that it is tried on. Returns whether it can be tried."""
        return True

    def baseline_for(self, change: Change) -> Plan:
        """Returns the other side of its pairs."""
        return self.trial({})

    def close(self) -> None:
        """Removes what its trials needed."""

    def run(self, plan: Plan) -> RunLog:
        return self.executor.run(plan)

    def pairing(self, sides: Sequence[Plan]) -> Pairing:
        return in_whole_runs(sides, self.run, "the trials share their workers")

    def cost(self, plan: Plan, seconds: float | None = None) -> float:
        """Returns the whole time of a run whose timed part is that long."""
        timed = plan.seconds if seconds is None else seconds
        return self.overhead + self.stretch * max(timed, self.batch_seconds)

    def pair_cost(self, sides: Sequence[Plan]) -> float:
        return sum(map(self.cost, sides))

    def prepare(self, change: Change) -> str | None:
        """Gets ready to try it. Returns why it cannot be tried, if it cannot."""
        return None

    def harm_of(self, change: Change) -> str | None:
        """Says how it would give the model other data, if it would."""
        return None

    def measure(self, plan: Plan) -> Result:
        return self.result_of(plan, [self.run(plan)])

    def result_of(self, plan: Plan, logs: Sequence[RunLog]) -> Result:
        return judged(pool_runs(plan, logs), "explain")

    def skip(self, what: str, reason: str) -> None:
        self.evidence.untested.append(Untested(what, reason))

    def reject(self, what: str, reason: str, change: Change | None) -> None:
        """Notes that an experiment went wrong, and which change it was trying."""
        self.skip(what, reason)

    def attempt(
        self,
        what: str,
        seconds: float,
        experiment: Callable[[], Value],
        change: Change | None = None,
    ) -> Value | None:
        """Makes an experiment of about that length if it fits. Else, or if it fails, notes why."""
        budget = self.budget
        if seconds > budget.left:
            self.skip(
                what, f"the budget left no time for its {math.ceil(seconds)} s; raise --budget"
            )
            return None
        allowed = min(budget.left, 3 * seconds) + OVERRUN * budget.seconds
        budget.allow(allowed + (self.checking_seconds if change else 0))
        try:
            return experiment()
        except Inapplicable:
            pass
        except OutOfBytes as error:
            self.skip(what, str(error))
        except OutOfTime:
            self.reject(what, "it hung, or took far longer than the budget had for it", change)
        except Error as error:
            self.reject(what, f"it failed: {error}", change)
        return None

    def measure_ceilings(self) -> None:
        plan, evidence, seconds = (
            self.plan,
            self.evidence,
            min(self.seconds, self.budget.seconds / RUNS_IN_A_BUDGET),
        )
        evicts = plan.workload.cache_policy.evicts
        left = max(0, plan.max_bytes - self.executor.requested_bytes)
        most_bytes = min(left, USUAL_MAX_BYTES) * _SHARE_FOR_A_DOWNLOAD
        request = FindCeilings(
            plan.files, plan.dataset, seconds, evicts, evidence.from_memory, most_bytes
        )
        job = partial(
            run_job, find_ceilings, request, FoundCeilings, plan.files, None, self.budget.waiting
        )
        if answer := self.attempt("the ceilings", seconds + 0.5, job):
            found = answer[0]
            evidence.traffic += (traffic := found.traffic or Traffic())
            self.executor.requested_bytes += traffic.bytes
            evidence.ceilings, evidence.scatter, evidence.layout = (
                found.rates,
                found.scatter,
                found.layout,
            )
