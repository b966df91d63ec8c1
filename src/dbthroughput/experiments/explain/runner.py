"""Measures a workload as given, and then variations of it for as long as the budget lasts."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

from dbthroughput.analysis.comparison import Comparison, Terms
from dbthroughput.analysis.explain.evidence import Confirmation, Evidence
from dbthroughput.analysis.warnings import ABOUT_ONE_RUN, with_warnings
from dbthroughput.backends.format import Capability, NativeReading
from dbthroughput.errors import Error
from dbthroughput.experiments.explain.budget import OVERRUN, Budget, OutOfTime
from dbthroughput.experiments.explain.passes import confirm_by_passes, pool_passes
from dbthroughput.experiments.pairing import Pairing
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.result import Result, Summary
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.runs import run_once
from dbthroughput.measure.shared_setup import SharedSetup
from dbthroughput.measure.workload import Workload

_RUNS_IN_A_BUDGET, _SHORTEST_RUN = 60, 0.1
_WARMUP_SECONDS = 0.1
_RUNS_AS_GIVEN, _SHARE_AS_GIVEN = 3, 0.25
_SECONDS_FOR_ANY_FIRST_RUN = 10
_RUNS_FOR_A_PASS, _SHARE_FOR_SCREENING_A_PASS, _SLOWER_PASS = 6, 0.05, 1.5


class ExperimentRunner:
    """Making one runs the workload once. `evidence` is usable from then on."""

    def __init__(
        self, plan: Plan, min_rate: float | None, budget: Budget, setup: SharedSetup
    ) -> None:
        self.plan, self.budget, self._setup = plan, budget, setup
        self.run_seconds = round(max(_SHORTEST_RUN, budget.seconds / _RUNS_IN_A_BUDGET), 2)
        self.has_native = isinstance(plan.dataset.backend.load(), NativeReading)
        self.can_prefetch = Capability.PREFETCH in plan.dataset.capabilities
        self._seeds = count(1)
        self._logs: list[RunLog] = []
        budget.allow(max(budget.seconds * (1 + OVERRUN), _SECONDS_FOR_ANY_FIRST_RUN))
        try:
            self.evidence = Evidence(self._run_as_given(), min_rate)
        except OutOfTime:
            raise Error("not even one run fits into --budget; raise that") from None
        budget.listing_is_free = False
        self.run_seconds = round(max(_SHORTEST_RUN, self.run_seconds / self.stretch), 2)

    def repeat_as_given(self) -> None:
        evidence, budget = self.evidence, self.budget
        # After one pass all is cached, and that is the state in which a job would go on.
        if evidence.warms_itself and evidence.result.summary.wraps:
            self._logs.clear()
        while len(self._logs) < _RUNS_AS_GIVEN:
            share = _SHARE_AS_GIVEN if self._logs else 1
            in_time = budget.spent + self._last_run_seconds < share * budget.seconds
            if not in_time or (evidence.warms_itself and self._logs):
                return
            budget.allow(budget.left)
            try:
                evidence.result = self._run_as_given()
            except OutOfTime:
                return

    def cost(self, timed_seconds: float | None = None) -> float:
        """Returns the whole time of a run, which cannot end inside a batch."""
        timed = max(timed_seconds or self._screening_seconds, self._batch_seconds)
        return self.overhead + self.stretch * timed

    def attempt(self, what: str, expected_seconds: float, experiment: Callable[[], None]) -> None:
        self.evidence.untested += self.budget.attempt(what, expected_seconds, experiment)

    def can_start_fairly(self, workload: Workload) -> bool:
        """Without evicting, only a new seed leads to records that no run has fetched yet."""
        return not self.evidence.warms_itself or workload.order in ("shuffle", "blocks", "random")

    def measure(self, workload: Workload, replaying_items: int | None = None) -> Summary:
        """Makes one run. A replay reads just what the last run as given has read."""
        plan = self._short_plan(workload)
        if replaying_items:
            plan = plan.with_options(interval=None, report_interval=replaying_items)
        elif self.evidence.warms_itself:
            plan = plan.with_options(seed=workload.seed ^ next(self._seeds))
        elif self.evidence.needs_whole_passes and workload.cache_policy.evicts:
            plan = plan.for_passes(1, self._screening_seconds)
        return pool_passes(plan, [run_once(plan, self._setup)]).summary

    def compare(self, sides: Sequence[Workload], pairs: int, covers: bool) -> Comparison:
        warmup = self.plan.workload.warmup
        plans = [make_plan(replace(x, warmup=min(x.warmup, warmup), passes=None)) for x in sides]
        pairing = Pairing(plans, self._setup, self.run_seconds / 2, covers)
        for _ in pairing.measure(pairs):
            self.budget.show_progress()
        return pairing.judge(pairs, Terms())

    def compare_passes(self, sides: Sequence[Workload], pairs: int, limit: float) -> Confirmation:
        def run(plan: Plan) -> RunLog:
            self.budget.show_progress()
            return run_once(plan, self._setup)

        plans = [self._short_plan(side).for_passes(1, round(limit, 3)) for side in sides]
        return confirm_by_passes(plans, pairs, run)

    @property
    def _screening_seconds(self) -> float:
        if not self.evidence.needs_whole_passes:
            return self.run_seconds
        # A slower pass could not be confirmed anyway.
        most = max(self.run_seconds, _SHARE_FOR_SCREENING_A_PASS * self.budget.seconds)
        return round(min(_SLOWER_PASS * self.evidence.usual_pass_seconds + 0.1, most), 3)

    def _short_plan(self, workload: Workload) -> Plan:
        return make_plan(workload).lasting(self.run_seconds, 1, _WARMUP_SECONDS)

    def _run_as_given(self) -> Result:
        plan = self.plan.lasting(self.run_seconds / 4, 1, _WARMUP_SECONDS)
        plan = plan.with_options(repeat=None, duration=round(1.5 * self.run_seconds, 3))
        if plan.workload.cache_policy.evicts:
            plan = plan.for_passes(1, round(_RUNS_FOR_A_PASS * self.run_seconds, 3))
        before = self.budget.spent
        self._logs.append(run_once(plan, self._setup))
        result = pool_passes(plan, self._logs)
        last = result.runs[-1]
        self._batch_seconds = statistics.median(each.seconds for each in last.intervals)
        self._last_run_seconds = self.budget.spent - before
        if plan.workload.cache_policy.loads:  # which takes time only once
            self._last_run_seconds -= last.phases.get("load_cache", 0)
        # The pauses that hold a cache grow with the run, unlike the rest of what is not timed.
        pauses = self._logs[-1].paused_seconds if plan.workload.cache_policy.holds else 0
        self.stretch = 1 + pauses / last.summary.seconds
        self.overhead = self._last_run_seconds - last.summary.seconds - pauses
        return with_warnings(result, ABOUT_ONE_RUN)
