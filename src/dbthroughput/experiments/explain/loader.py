"""The experiments on a user's loader."""

import math
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from dbthroughput.analysis.comparison import FEWEST_PAIRS, Terms, judge
from dbthroughput.analysis.explain.changes import Change
from dbthroughput.analysis.explain.evidence import Confirmation
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.analysis.explain.loader_changes import changes_to_loader, ends_passes
from dbthroughput.analysis.explain.loader_evidence import BatchCost, LoaderEvidence
from dbthroughput.analysis.explain.loader_stages import loader_shares
from dbthroughput.analysis.warnings import ABOUT_ONE_RUN, with_warnings
from dbthroughput.errors import Error
from dbthroughput.experiments.explain.budget import Budget, OutOfTime
from dbthroughput.experiments.explain.ceilings import measure_surroundings
from dbthroughput.experiments.explain.database_alone import time_database
from dbthroughput.experiments.explain.loader_runner import LoaderRunner
from dbthroughput.experiments.explain.passes import NO_TIME_FOR_PASSES, confirm_by_passes
from dbthroughput.experiments.explain.trials import NO_FAIR_START, doubt_about, most_promising
from dbthroughput.experiments.pairing import comparing_command
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result, came_from_memory
from dbthroughput.measure.run_log import RunLog, driver_totals
from dbthroughput.measure.shared_setup import SharedSetup
from dbthroughput.measure.workload import STEPS_IN_A_RUN
from dbthroughput.notice import SLOW_START
from dbthroughput.system.machine import memory_bytes

_RUNS_IN_A_BUDGET, _SHORTEST_RUN, _LONGEST_SHARE = 60, 0.2, 1 / 12
_FIRST_BATCHES_IN_A_RUN = 8
_ROUNDS, _SHARE_FOR_ROUNDS = 4, 0.3
_SECONDS_FOR_ANY_FIRST_RUN = 60
_SECONDS_AROUND_A_RUN = 0.2
_MOST_PAIRS, _PASSES_FOR_PERSISTENCE = 10, 3
_SECONDS_OF_PASSES = 0.7
_SAME_SAMPLES_WITHIN = 0.2  # each worker may drop its last batch
_WORTH_CONFIRMING, _NOTABLE_STORAGE = 1.05, 0.15


class LoaderExperiments:
    """Making one runs the loader once. `evidence` is usable from then on."""

    def __init__(
        self, plan: Plan, min_rate: float | None, budget: Budget, setup: SharedSetup
    ) -> None:
        self._budget, self._setup = budget, setup
        self._runner = setup.enter_context(LoaderRunner(setup))
        self._plan = plan.with_options(consumer=None, step_time=None, mlperf=False)
        # A change is worth what it gains the job, so it is tried at the pace of that.
        self._job = self._plan if min_rate else plan.with_options(consumer=None)
        self._seconds = max(_SHORTEST_RUN, budget.seconds / _RUNS_IN_A_BUDGET)
        self._logs: list[RunLog] = []
        budget.allow(max(budget.seconds, _SECONDS_FOR_ANY_FIRST_RUN))
        try:
            # It also takes what a loader does only once, so later runs replace it.
            first = self._result(
                self._plan, [self._run(plan.with_options(step_time=None, mlperf=False))]
            )
        except OutOfTime:
            raise Error("not even one run fits into --budget; raise that") from None
        self._start_seconds = budget.spent - first.summary.seconds
        self._first_batch_seconds = first.summary.first_batch_seconds or 0
        self.evidence = LoaderEvidence(first, *_need(plan, first, min_rate))
        budget.listing_is_free = False

    def carry_out(self) -> None:
        """The most telling come first, since the budget may end after any."""
        self._allow_for_slow_start()
        self._time_stages()
        if self._job.workload.step_time:
            self._attempt("the accelerator's waiting", self._job_cost(self._job), self._pace)
        time_database(self._plan, self.evidence, self._budget, self._setup)
        self._attempt("the ceilings", self._seconds / 2 + 0.5, self._measure_ceilings)
        self._try_changes()

    def _allow_for_slow_start(self) -> None:
        """The wait for a pass's first batch must weigh no more in short runs than in a job."""
        evidence, wait = self.evidence, self._first_batch_seconds
        enough = _FIRST_BATCHES_IN_A_RUN * wait
        longest = max(self._seconds, _LONGEST_SHARE * self._budget.seconds)
        if enough <= longest or self._plan.workers > 1:
            self._seconds = max(self._seconds, min(enough, longest))
            return

        def run_primed() -> None:
            evidence.result = self._result(self._plan, [self._run(self._plan)])
            evidence.left_out_wait = wait

        def run_a_pass() -> None:
            evidence.result = self._result(self._plan, [self._run(self._plan)])
            evidence.left_out_wait = None

        as_given, self._runner.primes = evidence.result, True
        self._attempt("the rate after the first batch", self._cost(), run_primed)
        facts, total = evidence.result.data_loader, evidence.result.summary
        batches = (facts and facts.batches) or math.inf
        pass_seconds = 0 if total.wraps else batches * evidence.batch_seconds
        waits_once = (
            facts and facts.persistent_workers and not self._plan.workload.cache_policy.is_cold
        )
        if evidence.left_out_wait and (waits_once or pass_seconds >= enough):
            return
        self._runner.primes = False  # then whole passes it is
        if evidence.left_out_wait and wait + pass_seconds > 2 * longest:
            self._seconds = wait + pass_seconds
            self._attempt("a whole pass", self._cost(), run_a_pass)
        else:
            self._seconds = max(self._seconds, min(wait + pass_seconds, 2 * longest))
            evidence.result, evidence.left_out_wait = as_given, None

    def _time_stages(self) -> None:
        """Runs as given and probes alternate, so that the machine's drift hits both."""
        evidence, budget = self.evidence, self._budget
        probes: list[RunLog] = []
        replayed: list[tuple[float, float]] = []

        def one_round() -> None:
            given = self._runner.new_probe()
            self._logs.append(self._run(replace(self._plan, probe=given)))
            evidence.result = self._result(self._plan, self._logs)
            if evidence.result.data_loader or not evidence.from_memory:
                probe = self._runner.new_probe(drops_batches=bool(evidence.result.data_loader))
                plan = self._lasting(replace(self._plan, probe=probe))
                if evidence.result.data_loader and not evidence.warms_itself:
                    # The same batches, or a rare slow sample could pass for the hand-off.
                    batches = max(1, driver_totals(self._logs[-1:]).batches // plan.workers)
                    plan = replace(plan, probe=replace(probe, seed=given.seed)).with_options(
                        duration=None, interval=None, report_interval=batches, repeat=1
                    )
                probes.append(self._runner.run(plan))
                evidence.cost = _cost_of(probes)
                if not evidence.from_memory and (cached := self._replay(plan, probes[-1])):
                    replayed.append((_making_seconds(probes[-1]), _making_seconds(cached)))
                    fetching, again = map(sum, zip(*replayed, strict=True))
                    evidence.storage_share = max(0, 1 - again / fetching)

        until = budget.spent + _SHARE_FOR_ROUNDS * budget.seconds
        self._attempt("the loader's stages", 2 * self._cost(), one_round)
        for _ in range(_ROUNDS - 1):
            if not evidence.untested and budget.spent + 2 * self._cost() < until:
                self._attempt("the loader's stages again", 2 * self._cost(), one_round)

    def _replay(self, plan: Plan, log: RunLog) -> RunLog | None:
        """Reads the same samples again. Returns None if they were not cached after all."""
        total = self._result(plan, [log]).summary
        is_small = total.wraps and (log.opened[0].size_bytes or 0) < memory_bytes() / 2
        items = min(each.items for each in self._result(plan, [log]).runs[0].readers)
        length = {"duration": None, "interval": None, "report_interval": items, "repeat": 1}
        again = self._lasting(plan).with_options(cache="warm" if is_small else "as-is", **length)
        replay = self._runner.run(again)
        fetched, before = replay.if_counted(replay.counters.disk_bytes), total.disk_bytes
        if fetched is not None and before:
            return replay if fetched < before / 10 else None
        return replay if came_from_memory(self._result(again, [replay]).summary) else None

    def _pace(self) -> None:
        self.evidence.paced = self._result(self._job, [self._run_job(self._job)])

    def _measure_ceilings(self) -> None:
        self.evidence.surroundings = measure_surroundings(
            self._plan, self._seconds / 2, self.evidence.from_memory, self._budget.waiting
        )

    def _try_changes(self) -> None:
        evidence, facts = self.evidence, self.evidence.result.data_loader
        changes = list(changes_to_loader(evidence))
        if self._job.workload.step_time and not evidence.paced:
            return
        if facts and facts.num_workers and not (facts.persistent_workers or ends_passes(evidence)):
            reason = "it matters only when a pass starts over with the data cached, and none did"
            evidence.untested.append(Untested("persistent_workers=True", reason))

        def screen(change: Change, plan: Plan) -> None:
            if not self._runner.is_started_for(plan):
                self._run(plan, _SHORTEST_RUN)  # for what a loader does only once
            if doubt := self._doubt_about_samples(change):
                evidence.untested.append(Untested(change.label, doubt))
            else:
                evidence.changed[change.label] = self._result(plan, [self._run_job(plan)])

        for change in changes:
            plan = self._changed(change)
            if evidence.warms_itself and not (facts and facts.shuffles):
                evidence.untested.append(Untested(change.label, NO_FAIR_START))
            else:
                starting = 0 if self._runner.is_started_for(plan) else self._start_seconds
                cost = starting + self._job_cost(plan)
                self._attempt(change.label, cost, partial(screen, change, plan))
        waiting = most_promising(changes, evidence.screened, _WORTH_CONFIRMING)
        fetches = loader_shares(evidence)["storage"] > _NOTABLE_STORAGE
        for index, change in enumerate(waiting):
            what = f"confirming {change.label}"
            is_whole = fetches and self._plan.workload.cache_policy.is_cold
            pair_seconds = self._job_cost(self._job) + self._job_cost(self._changed(change))
            if is_whole:
                pair_seconds = 2 * self._cost(self._pass_seconds)
            if fetches and evidence.warms_itself:
                evidence.untested.append(Untested(what, NO_FAIR_START))
                continue
            if is_whole and FEWEST_PAIRS * pair_seconds > self._budget.left:
                evidence.untested.append(Untested(what, NO_TIME_FOR_PASSES))
                continue
            fitting = int(self._budget.left / (len(waiting) - index) / pair_seconds) - 1
            pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, fitting))
            confirm = self._confirm_by_passes if is_whole else self._confirm
            self._attempt(what, pairs * pair_seconds, partial(confirm, change, pairs))

    def _doubt_about_samples(self, change: Change) -> str | None:
        """Each worker runs an IterableDataset in full, unless that divides itself among them."""
        facts = self.evidence.result.data_loader
        if not (facts and facts.dataset == "iterable" and change.family == "num_workers"):
            return None
        sides = [self._plan, replace(self._plan, workload=change.workload)]
        seconds = _LONGEST_SHARE * self._budget.seconds / 2
        given, changed = (
            pool(side, [[self._runner.run(side)]]).summary
            for side in (self._lasting(each).for_passes(1, seconds) for each in sides)
        )
        if not (given.wraps and changed.wraps):
            return "its workers might repeat the samples, and no whole pass fitted to show"
        if math.isclose(given.items, changed.items, rel_tol=_SAME_SAMPLES_WITHIN):
            return None
        self.evidence.has_repeats = True
        return f"a pass then has {changed.items:,} samples, and not {given.items:,}"

    def _changed(self, change: Change) -> Plan:
        return self._job.with_options(dataloader=change.workload.dataloader)

    @property
    def _pass_seconds(self) -> float:
        """That of the job as it is."""
        evidence = self.evidence
        rate = evidence.result.summary.items_per_second
        if self._job.workload.step_time and evidence.needed_rate:
            rate = 1 / (1 / rate + 1 / evidence.needed_rate)  # at worst, they take turns
        return (evidence.samples_in_a_pass or math.inf) * self._plan.workers / rate

    def _job_length(self, plan: Plan) -> tuple[int | None, float]:
        """Returns passes and seconds. Short epochs are timed whole, with their starts and ends.

        Workers that persist start once, which a job spreads over its epochs.
        """
        facts, usual = self.evidence.result.data_loader, self._seconds * 2 / 3
        seconds, longest = self._pass_seconds, _LONGEST_SHARE * self._budget.seconds
        if self._runner.primes or _PASSES_FOR_PERSISTENCE * seconds > longest:
            return None, max(usual, STEPS_IN_A_RUN * (plan.workload.step_time or 0))
        passes = max(1, int(min(usual, _SECONDS_OF_PASSES) / seconds))
        if "persistent_workers" in plan.workload.dataloader or (facts and facts.persistent_workers):
            passes = max(passes, _PASSES_FOR_PERSISTENCE)
        return passes, passes * seconds

    def _job_cost(self, plan: Plan) -> float:
        return self._cost(self._job_length(plan)[1])

    def _run_job(self, plan: Plan) -> RunLog:
        passes, seconds = self._job_length(plan)
        if passes:
            return self._runner.run(self._lasting(plan).for_passes(passes, 3 * seconds))
        return self._run(plan, seconds)

    def _confirm_by_passes(self, change: Change, pairs: int) -> None:
        sides = [self._job, self._changed(change)]
        whole = [self._lasting(side).for_passes(1) for side in sides]
        primed, self._runner.primes = self._runner.primes, False
        try:
            found = confirm_by_passes(whole, pairs, self._runner.run)
        finally:
            self._runner.primes = primed
        self.evidence.confirmations[change.label] = found

    def _confirm(self, change: Change, pairs: int) -> None:
        sides = [self._job, self._changed(change)]
        logs: list[list[RunLog]] = [[], []]
        for index in range(pairs):
            for side in (index % 2, 1 - index % 2):
                logs[side].append(self._run_job(sides[side]))
            self._budget.show_progress()
        baseline, candidate = map(self._result, sides, logs)
        command = comparing_command(baseline.workload, candidate.workload, [])
        found = Confirmation.of(judge(baseline, candidate, "alternating", Terms(), command))
        if doubt := doubt_about(found, baseline):
            self.evidence.untested.append(Untested(f"confirming {change.label}", doubt))
        else:
            self.evidence.confirmations[change.label] = found

    def _attempt(self, what: str, seconds: float, experiment: Callable[[], None]) -> None:
        self.evidence.untested += self._budget.attempt(what, seconds, experiment)

    def _cost(self, seconds: float | None = None) -> float:
        timed, wait = seconds or self._seconds, self._first_batch_seconds
        return (timed + wait if self._runner.primes else max(timed, wait)) + _SECONDS_AROUND_A_RUN

    def _lasting(self, plan: Plan, seconds: float | None = None) -> Plan:
        seconds = round(seconds or self._seconds, 2)
        return plan.lasting(seconds / 4, 1, 0).with_options(repeat=None, duration=seconds)

    def _run(self, plan: Plan, seconds: float | None = None) -> RunLog:
        return self._runner.run(self._lasting(plan, seconds))

    def _result(self, plan: Plan, logs: list[RunLog]) -> Result:
        plan = self._lasting(plan).with_options(runs=len(logs))
        ignored = (*ABOUT_ONE_RUN, SLOW_START) if self._runner.primes else ABOUT_ONE_RUN
        return with_warnings(pool(plan, [[log] for log in logs]), ignored)


def _need(plan: Plan, first: Result, min_rate: float | None) -> tuple[float | None, str]:
    """Returns the rate that the loaders must reach together, and what asks for it."""
    workload, total = plan.workload, first.summary
    if workload.step_time and not min_rate:
        size = workload.batch_size or total.items / (total.batches or 1)
        return workload.workers * size / workload.step_time, "step-time"
    if total.stages and total.stages.consumer and not min_rate:
        return workload.workers * total.items / total.stages.consumer, "consumer"
    return min_rate, "min-rate"


def _cost_of(probes: list[RunLog]) -> BatchCost | None:
    tally = driver_totals(probes)
    if not tally.fetch_ns:
        return None
    parts = tally.fetch_ns, tally.collate_ns, tally.fetch_cpu_ns
    # What the main process does for a dropped batch is hand-off all the same.
    waiting = sum(x.seconds - x.cpu_seconds for log in probes for x in log.intervals) * 1e9
    return BatchCost(*(x / 1e9 / tally.batches for x in (*parts, waiting - tally.restart_ns)))


def _making_seconds(log: RunLog) -> float:
    """Of one batch: inside a DataLoader's workers, or else as the loop saw it."""
    tally = driver_totals([log])
    return (tally.fetch_ns / 1e9 or sum(each.seconds for each in log.intervals)) / tally.batches
