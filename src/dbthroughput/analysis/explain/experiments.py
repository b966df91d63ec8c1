"""Runs the experiments, the most telling first, for as long as the budget lasts."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count

from dbthroughput.analysis.comparison import FEWEST_PAIRS, Comparison, Terms
from dbthroughput.analysis.explain.budget import Budget, OutOfTime
from dbthroughput.analysis.explain.changes import Change, changes_to, more_workers
from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.analysis.pairing import Pairing
from dbthroughput.analysis.warnings import ABOUT_ONE_RUN, with_warnings
from dbthroughput.backends.registry import Inapplicable
from dbthroughput.errors import Error
from dbthroughput.measure.ceilings import measure_surroundings
from dbthroughput.measure.listings import Listings
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.record import Record
from dbthroughput.measure.result import Result, Summary
from dbthroughput.measure.runs import run_once
from dbthroughput.measure.workload import PIPELINE, Workload
from dbthroughput.system.team import Team

_RUNS_IN_A_BUDGET, _SHORTEST_RUN = 60, 0.1
_WARMUP_SECONDS = 0.1
_RUNS_AS_GIVEN, _INTERVALS_AS_GIVEN, _SHARE_AS_GIVEN = 3, 6, 0.25
_SECONDS_FOR_ANY_FIRST_RUN = 10
_OVERRUN = 0.1
_CHANGES_TO_CONFIRM, _MOST_PAIRS = 2, 10
_WORTH_CONFIRMING = 0.95  # one run is noisy
_NO_TIME = "the budget left no time"
_NO_FAIR_START = "it would read what an earlier run has cached; give --cache cold"


class Experiments:
    """Making one measures the workload as given. `evidence` is usable from then on."""

    def __init__(
        self, plan: Plan, min_rate: float | None, budget: Budget, listings: Listings
    ) -> None:
        self._plan, self._budget, self._listings = plan, budget, listings
        self._length = max(_SHORTEST_RUN, budget.seconds / _RUNS_IN_A_BUDGET)
        self._has_native = plan.backend.load()._implements("_open_native_cursor")
        self._seeds = count(1)
        self._as_given = plan.lasting(self._length / 4, _INTERVALS_AS_GIVEN, _WARMUP_SECONDS)
        self._records: list[list[Record]] = []
        budget.allow(max(budget.seconds * (1 + _OVERRUN), _SECONDS_FOR_ANY_FIRST_RUN))
        try:
            self.evidence = Evidence(self._run_as_given(), min_rate)
        except OutOfTime:
            raise Error("not even one run fits into --budget; raise that") from None
        budget.listing_is_free = False

    def run(self) -> None:
        evidence, budget = self.evidence, self._budget
        # After one pass all is cached, and that is the state in which a job would go on.
        if evidence.warms_itself and evidence.result.summary.wraps:
            self._records.clear()
        while len(self._records) < _RUNS_AS_GIVEN:
            share = _SHARE_AS_GIVEN if self._records else 1
            in_time = budget.spent + self._cost(self._length) < share * budget.seconds
            if not in_time or (evidence.warms_itself and self._records):
                break
            budget.allow(budget.left)
            try:
                evidence.result = self._run_as_given()
            except OutOfTime:
                break
        self._time_cached_reads()
        self._attempt("the ceilings", self._length + 0.5, self._measure_surroundings)
        self._measure_supply()
        options = self._plan.backend.load().known_options
        self._confirm_best(self._screen(list(changes_to(evidence, options, self._has_native))))

    def _run_as_given(self) -> Result:
        before = self._budget.spent
        self._records.append([run_once(self._as_given, self._budget, self._listings)])
        result = pool(self._as_given.with_options(runs=len(self._records)), self._records)
        last = result.runs[-1]
        self._batch_seconds = statistics.median(each.seconds for each in last.intervals)
        untimed = self._budget.spent - before - last.summary.seconds
        self._overhead = untimed - last.phases.get("load_cache", 0)
        return with_warnings(result, ABOUT_ONE_RUN)

    def _cost(self, length: float) -> float:
        """A run cannot end inside a batch."""
        return self._overhead + max(length, self._batch_seconds)

    def _attempt(self, what: str, seconds: float, experiment: Callable[[], None]) -> None:
        """`seconds` is what it is expected to take."""
        budget, reason = self._budget, _NO_TIME
        if seconds <= budget.left:
            budget.allow(min(budget.left, 3 * seconds) + _OVERRUN * budget.seconds)
            try:
                return experiment()
            except Inapplicable:
                return None
            except OutOfTime:
                reason = "it did not finish in the time that the budget had for it"
            except Error as error:
                reason = f"it failed: {error}"
        return self.evidence.untested.append(Untested(what, reason))

    def _measure(self, workload: Workload) -> Summary:
        if self.evidence.warms_itself:
            workload = replace(workload, seed=workload.seed ^ next(self._seeds))
        plan = make_plan(workload, Team()).lasting(self._length, 1, _WARMUP_SECONDS)
        return self._summary_of(plan)

    def _summary_of(self, plan: Plan) -> Summary:
        return pool(plan, [[run_once(plan, self._budget, self._listings)]]).summary

    def _time_cached_reads(self) -> None:
        evidence, workload = self.evidence, self.evidence.result.workload
        plain = {
            name: getattr(Workload(path=""), name) for name in (*PIPELINE, "warmup", "latency")
        }
        bare = replace(workload, **plain)
        engines = [
            workload.engine,
            *["native"] * (workload.engine == "python" and self._has_native),
        ]
        sides = [replace(bare, engine=engine) for engine in engines]
        if evidence.from_memory and len(sides) > 1:
            self._attempt("the binding's share", 1.5, partial(self._take_turns, sides))
        elif workload.has_pipeline or not evidence.from_memory:
            for side in sides:
                self._attempt(
                    f"cached reads on the {side.engine} engine", 0.5, partial(self._replay, side)
                )

    def _take_turns(self, sides: list[Workload]) -> None:
        alone = [replace(side, workers=1, threads=1, cache="as-is") for side in sides]
        pairing = Pairing([make_plan(side, Team()) for side in alone], self._budget, self._listings)
        comparison = self._judge(pairing, pairs=min(3, round(self._length * 3) or 1))
        python = comparison.baseline.summary.cpu_seconds / comparison.baseline.summary.items
        self.evidence.cached_read = {"python": python, "native": python / comparison.ratio}

    def _replay(self, workload: Workload) -> None:
        """Read again just the records that the last run has left in the cache."""
        items = min(each.items for each in self.evidence.result.runs[-1].readers if each.items)
        plan = make_plan(replace(workload, cache="as-is"), Team())
        plan = plan.lasting(self._length, 1, _WARMUP_SECONDS)
        if not self.evidence.from_memory:
            plan = plan.with_options(interval=None, report_interval=items)
        total = self._summary_of(plan)
        self.evidence.cached_read[workload.engine] = total.cpu_seconds / total.items

    def _measure_surroundings(self) -> None:
        found = measure_surroundings(self._plan, self._length, self.evidence.from_memory)
        self.evidence.surroundings = found

    def _measure_supply(self) -> None:
        evidence, workload = self.evidence, self.evidence.result.workload
        if (needed := evidence.needed_rate) is None or not self._can_start_fairly(workload):
            return
        data_side = replace(workload, consumer=None)
        rates = evidence.data_rates

        def measure(workers: int) -> None:
            rates[workers] = self._measure(replace(data_side, workers=workers)).items_per_second

        if not workload.consumer:
            rates[workload.workers] = evidence.result.summary.items_per_second
        for workers in [workload.workers, *more_workers(evidence)]:
            if workers not in rates:
                what = f"the data side alone with --workers {workers}"
                self._attempt(what, self._cost(self._length), partial(measure, workers))
            if rates.get(workers, needed) >= needed:
                return

    def _can_start_fairly(self, workload: Workload) -> bool:
        """Without evicting, only a new seed leads to records that no run has fetched yet."""
        return not self.evidence.warms_itself or workload.order in ("shuffle", "random")

    def _screen(self, changes: list[Change]) -> list[Change]:
        """The best of each family, best first."""
        screened, usual = self.evidence.screened, self.evidence.result.summary.items_per_second

        def screen(change: Change) -> None:
            screened[change.label] = self._measure(change.workload).items_per_second / usual

        for change in changes:
            if self._can_start_fairly(change.workload):
                self._attempt(change.label, self._cost(self._length), partial(screen, change))
            else:
                self.evidence.untested.append(Untested(change.label, _NO_FAIR_START))
        best: dict[str, Change] = {}
        for change in sorted(changes, key=lambda each: -screened.get(each.label, 0)):
            if screened.get(change.label, 0) > _WORTH_CONFIRMING:
                best.setdefault(change.family, change)
        return list(best.values())

    def _confirm_best(self, changes: list[Change]) -> None:
        waiting, run_cost = changes[:_CHANGES_TO_CONFIRM], self._cost(self._length / 2)
        for index, change in enumerate(waiting):
            readers = change.workload.workers / self.evidence.result.runs[0].hosts[0].cpu_count
            pair_cost = max(
                2 * run_cost + self._overhead * max(0, readers - 1), self._overhead + 0.5
            )
            affordable = int(self._budget.left / (len(waiting) - index) / pair_cost) - 1
            pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, affordable))
            confirm = partial(self._confirm, change, pairs)
            self._attempt(f"confirming {change.label}", pairs * pair_cost, confirm)

    def _confirm(self, change: Change, pairs: int) -> None:
        sides = [self.evidence.result.workload, change.workload]
        plans = [
            make_plan(replace(side, warmup=self._plan.workload.warmup), Team()) for side in sides
        ]
        seeds = self._seeds if self.evidence.warms_itself else None
        pairing = Pairing(plans, self._budget, self._listings, self._length / 2, seeds)
        self.evidence.confirmations[change.label] = self._judge(pairing, pairs)

    def _judge(self, pairing: Pairing, pairs: int) -> Comparison:
        for _ in pairing.measure(pairs):
            self._budget.show_progress()
        return pairing.judge(pairs, Terms())
