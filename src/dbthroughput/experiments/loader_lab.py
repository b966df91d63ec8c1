"""The experiments on a user's loader."""

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec import structs

from dbthroughput.analysis.evidence import BatchCost, Change, Demand, Evidence, demand_of
from dbthroughput.analysis.source import Place, source_of
from dbthroughput.experiments.causes import WORKERS
from dbthroughput.experiments.database_alone import time_database_alone
from dbthroughput.experiments.findings import findings_of, symptoms_of
from dbthroughput.experiments.lab import RUNS_IN_A_BUDGET, Lab
from dbthroughput.experiments.same_data import compare_data
from dbthroughput.hook.digests import BATCHES, DRAWS, PASSES
from dbthroughput.measure.messages import LoaderTrial
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.result import Result, came_from_memory
from dbthroughput.measure.run_log import RunLog, driver_totals
from dbthroughput.measure.survey import Survey, Surveys
from dbthroughput.measure.workload import STEPS_IN_A_RUN
from dbthroughput.system.machine import memory_bytes

_SHORTEST_RUN, _LONGEST_SHARE = 0.2, 1 / 12
_FIRST_BATCHES_IN_A_RUN, _STARTS_IN_A_RUN, _SLIGHT_START = 8, 12, 0.04
_STRAGGLING = 12
_SHARE_FOR_A_SET_UP = 0.12  # of the budget is left unused, since a script's set-up comes on top
_LIMIT = 3  # a run of so many passes or samples is stopped at this many times its expected length
_ROUNDS, _SHARE_FOR_ROUNDS = 4, 0.2
_SHARE_FOR_A_SURVEY = 0.05
_SECONDS_FOR_ANY_FIRST_RUN = 60
_PASSES_FOR_PERSISTENCE, _SECONDS_OF_PASSES = 3, 0.7
_SEEDS_FOR_A_RUN = 10_000  # each of its passes takes one
_LINES = "the loader's lines"


class LoaderLab(Lab):
    overhead = 0.2
    _primes = False  # the clock starts after a run's first batch
    _start_seconds = 0.0  # of a new worker

    def start(self) -> None:
        plan, budget = self.plan, self.budget
        unpaced = plan.with_options(step_time=0.0 if plan.workload.job else None, mlperf=False)
        self._alone = unpaced.with_options(consumer=None)
        # A change is worth what it gains the job, so it is tried at the pace of that.
        self._job = self._alone if self.min_rate else plan.with_options(consumer=None)
        self._seeds = itertools.count(_SEEDS_FOR_A_RUN, _SEEDS_FOR_A_RUN)
        self.seconds = max(_SHORTEST_RUN, budget.seconds / RUNS_IN_A_BUDGET)
        self._longest = _LONGEST_SHARE * budget.seconds
        budget.reserved = _SHARE_FOR_A_SET_UP * budget.seconds * bool(plan.workload.job)
        budget.allow(max(budget.seconds, _SECONDS_FOR_ANY_FIRST_RUN))
        # It also takes what a loader does only once, so later runs replace it.
        log = self.run(self._timed(unpaced))
        first = self.result_of(self._timed(self._alone), [log])
        self._script = log.opened[0].job
        self._start_seconds = budget.spent - first.summary.seconds
        self.batch_seconds = first.summary.first_batch_seconds or 0
        self.evidence = Evidence(first, demand_of(plan.workload, first, self.min_rate))

    def split_time(self) -> None:
        evidence = self.evidence
        survey = self._survey()  # first, while what a loader fills is still growing
        self._allow_for_stragglers(survey)
        self._allow_for_slow_start()
        self._time_stages()
        if self._job.workload.step_time:
            evidence.paced = self._try("the accelerator's waiting", self._as_the_job_runs())
        self._recognise(survey)
        time_database_alone(self, self._samples_in_a_pass)
        self.measure_ceilings()
        # Two passes of each side, and of the baseline again. A worker may repeat each draw.
        a_pass = self.batch_seconds + (BATCHES + 2 * DRAWS) * max(
            evidence.batch_seconds, evidence.cost.whole if evidence.cost else 0
        )
        self.checking_seconds = 3 * PASSES * a_pass

    def trial_of(self, change: Change, speedup: float = 1) -> Plan:
        return self.trial(change.settings, speedup)

    def _survey(self) -> Survey:
        """Its tracing would slow a run whose rate counts, so it has one of its own."""
        seconds = max(_SHORTEST_RUN, _SHARE_FOR_A_SURVEY * self.budget.seconds)
        trial = LoaderTrial(next(self._seeds), is_surveyed=True)
        plan = structs.replace(self._timed(self._alone, seconds), trial=trial)
        log = self.attempt(_LINES, self.cost(plan), partial(self.run, plan))
        self._place = _place_of(log, self.plan.workload.loader or "") if log else None
        self._surveyed = self.result_of(plan, [log]) if log else None
        finished = log.finished.values() if log else ()
        surveys = Surveys(report for each in finished for report in each.reports)
        if surveys.failure:
            self.skip(_LINES, f"our sampler failed with {surveys.failure}")
        return surveys.busiest()

    def _recognise(self, survey: Survey) -> None:
        evidence = self.evidence
        is_pace_unknown = self._job.workload.step_time and not evidence.paced
        if not (self._place and survey.total("fetches")) or is_pace_unknown:
            return
        total, facts = evidence.baseline.summary, evidence.result.data_loader
        batch_seconds = total.seconds * self.plan.workers / (total.batches or 1)
        whole = total.seconds * self.plan.workers / total.wraps if total.wraps else None
        evidence.symptoms = symptoms_of(
            survey,
            place=self._place,
            waiting=_waiting(evidence.baseline, evidence.demand),
            batch_seconds=min(batch_seconds, self._longest_batch_while_surveyed()),
            pass_seconds=batch_seconds * facts.batches if facts and facts.batches else whole,
            start_seconds=total.first_batch_seconds or self.batch_seconds,
            handoff=evidence.shares.get("handoff"),
            has_steps=bool(evidence.paced),
            step_queuing=self._script and self._script.step_queuing,
            step_cores=self._script and self._script.step_cores,
        )
        evidence.findings = findings_of(evidence.symptoms)

    def _longest_batch_while_surveyed(self) -> float:
        """If the machine has slowed since, the workers would seem to idle and escape the blame."""
        facts, demand = self.evidence.result.data_loader, self.evidence.demand
        if not (self._surveyed and facts and facts.num_workers):
            return math.inf
        total = self._surveyed.summary
        steps = total.items / demand.rate if demand and self.evidence.paced else 0
        return (total.seconds + steps) * self.plan.workers / (total.batches or 1)

    def trial(self, settings: Mapping[str, Any], speedup: float = 1) -> Plan:
        """Short epochs are timed whole, with their starts and ends."""
        plan, facts = self._job.with_options(**settings), self.evidence.result.data_loader
        usual, one = self.seconds * 2 / 3, self._pass_seconds / max(1, speedup)
        # A faster pass makes its start weigh more, unless only the job's first pass has one.
        skips_start = self._primes and (speedup == 1 or self._waits_once)
        if skips_start or _PASSES_FOR_PERSISTENCE * one > self._longest:
            return self._in_rounds(plan, speedup) or self._timed(
                plan, max(usual, STEPS_IN_A_RUN * (plan.workload.step_time or 0))
            )
        if self._primes:  # a pass's start was left out, and a fix speeds up only part of it
            making = min(self.batch_seconds, cost.whole) if (cost := self.evidence.cost) else 0
            one += self.batch_seconds - making + making / max(1, speedup)
        passes = max(1, int(min(usual, _SECONDS_OF_PASSES) / one))
        # Workers that persist start once, which a job spreads over its epochs.
        if facts and facts.persistent_workers:
            passes = max(passes, _PASSES_FOR_PERSISTENCE)
        return self._timed(plan).for_passes(passes, round(_LIMIT * passes * one, 3))

    def _in_rounds(self, plan: Plan, speedup: float) -> Plan | None:
        """A timed run of slow batches must be long, or those still in the making would weigh.
        One in which each worker makes as many can be short, if the job waits for all of them."""
        evidence, facts, cost = self.evidence, self.evidence.result.data_loader, self.evidence.cost
        if not (facts and facts.num_workers and facts.batches and cost and evidence.from_memory):
            return None
        workers = int(plan.workload.dataloader.get("num_workers", facts.num_workers))
        making, shortest = cost.whole / speedup, self.budget.seconds / RUNS_IN_A_BUDGET
        is_slow = making > max(
            shortest / _FIRST_BATCHES_IN_A_RUN, 1.5 * workers * (plan.workload.step_time or 0)
        )
        # The very first run also did what a loader does only once.
        wait = min(self.batch_seconds, evidence.result.summary.first_batch_seconds or math.inf)
        rounds = math.ceil(max(shortest, _STARTS_IN_A_RUN * (wait - cost.whole)) / making)
        if not (is_slow and workers and plan.workers == 1 and 2 * rounds * workers < facts.batches):
            return None
        size = round((self._samples_in_a_pass or 0) / facts.batches)
        limit = round(_LIMIT * rounds * making, 3)
        return _for_items(self._timed(plan), rounds * workers * size).with_options(duration=limit)

    def _as_the_job_runs(self) -> Plan:
        """The start of a pass must weigh just as much as in the job."""
        if self._start_is_slight or not (self.seconds < self._pass_seconds < self._longest):
            return self.trial({})
        return self._timed(self._job).for_passes(1, round(_LIMIT * self._pass_seconds, 3))

    @property
    def _start_is_slight(self) -> bool:
        facts = self.evidence.result.data_loader
        is_slight = self.batch_seconds < _SLIGHT_START * self._pass_seconds
        return self.plan.workers == 1 and bool(is_slight or (facts and facts.persistent_workers))

    @property
    def _waits_once(self) -> bool:
        """A cold pass starts even persistent workers anew."""
        facts, policy = self.evidence.result.data_loader, self.evidence.workload.cache_policy
        return bool(facts and facts.persistent_workers and not policy.is_cold)

    def run(self, plan: Plan) -> RunLog:
        return super().run(self._as_trial(plan))

    def result_of(self, plan: Plan, logs: Sequence[RunLog]) -> Result:
        return super().result_of(self._as_trial(plan), logs)

    def cost(self, plan: Plan, seconds: float | None = None) -> float:
        passes, priming = plan.workload.passes, self.batch_seconds * self._primes
        is_counted = bool(passes or plan.workload.report_interval)
        if seconds is None:
            has_limit = is_counted and not self.evidence.needs_whole_passes
            seconds = plan.seconds / (_LIMIT if has_limit else 1)
            seconds = min(seconds, (passes or math.inf) * (self._pass_seconds + priming))
        starting = 0 if self.executor.has_workers_for(plan) else self._start_seconds
        return starting + super().cost(plan, seconds + (0 if is_counted else priming))

    def prepare(self, change: Change) -> str | None:
        changed, symptoms = self._alone.with_options(**change.settings), self.evidence.symptoms
        if self._job.workload.step_time and not self.evidence.paced:
            return "the job's own pace was not measured"
        workers = int(changed.workload.dataloader.get("num_workers", 0))
        if symptoms and symptoms.step_fills_the_cores and workers > symptoms.workers:
            return "the real step keeps every core busy, so only the job itself can show the gain"
        if self.plan.home and (files := self.plan.home.guard.irreversible()):
            return f"it could change what the job writes to {files[0]}, which we cannot undo"
        if not self.executor.has_workers_for(changed):
            self.run(self._timed(changed, _SHORTEST_RUN))  # for what a loader does only once
        return None

    def harm_of(self, change: Change) -> str | None:
        evidence, changed = self.evidence, self._alone.with_options(**change.settings)
        evidence.same_batches[change.label], harm = compare_data(
            self.executor, self._alone, changed
        )
        facts = evidence.result.data_loader
        if not (facts and facts.dataset == "iterable" and change.family == WORKERS):
            return harm
        # Each worker runs an IterableDataset in full, unless that divides itself among them.
        sides = (self._timed(x).for_passes(1, self._longest / 2) for x in (self._alone, changed))
        old, new = (self.measure(side).summary for side in sides)
        if not (old.wraps and new.wraps):
            return harm or "its workers might repeat the samples, and no whole pass fitted to show"
        # Each worker may drop its last batch.
        workers = max(facts.num_workers, int(changed.workload.dataloader["num_workers"]))
        if abs(old.items - new.items) <= (workers - 1) * old.items / (old.batches or 1):
            return harm
        evidence.has_repeats = new.items > old.items
        return f"a pass has {new.items:,} samples, and not {old.items:,}"

    def reject(self, what: str, reason: str, change: Change | None) -> None:
        """A change of the same kind that has passed may have been lucky."""
        super().reject(what, reason, change)
        if change:
            attempts = self.evidence.attempts
            attempts[:] = [each for each in attempts if each.change.family != change.family]
            self.evidence.rejected.append((change, reason))

    def _allow_for_stragglers(self, survey: Survey) -> None:
        """A run must come by several, or its rate would be a matter of luck."""
        slowest = max(survey.slowest.values(), default=0)
        if slowest * survey.total("samples") > _STRAGGLING * survey.total("seconds"):
            self.seconds = max(self.seconds, min(_STRAGGLING * slowest, self._longest))

    def _allow_for_slow_start(self) -> None:
        """The wait for a pass's first batch must weigh no more in short runs than in a job."""
        evidence, wait = self.evidence, self.batch_seconds
        enough, longest = _FIRST_BATCHES_IN_A_RUN * wait, max(self.seconds, self._longest)
        if enough <= longest or self.plan.workers > 1:
            self.seconds = max(self.seconds, min(enough, longest))
            return
        as_given, self._primes = evidence.result, True
        primed = self._try("the rate after the first batch", self._timed(self._alone))
        evidence.result = primed or as_given
        facts, total = evidence.result.data_loader, evidence.result.summary
        batches = (facts and facts.batches) or math.inf
        rest = self.seconds if total.wraps else batches * evidence.batch_seconds
        if primed and (self._waits_once or rest >= enough):
            return
        self._primes = False  # then whole passes it is
        if primed and wait + rest > 2 * longest:
            self.seconds = wait + rest
            evidence.result = self._try("a whole pass", self._timed(self._alone)) or primed
        else:
            self.seconds = max(self.seconds, min(wait + rest, 2 * longest))
            evidence.result = as_given

    def _time_stages(self) -> None:
        """Runs as given alternate with runs that drop their batches, so that drift hits both."""
        evidence, budget, plan = self.evidence, self.budget, self._timed(self._alone)
        as_given: list[RunLog] = []
        dropping: list[RunLog] = []
        replayed: list[tuple[float, float]] = []

        def one_round() -> None:
            as_given.append(self.run(usual := self._as_trial(plan)))
            evidence.result = self.result_of(plan, as_given)
            drops = evidence.result.data_loader is not None
            if evidence.from_memory and not drops:
                return
            assert usual.trial
            second, seed = plan, next(self._seeds)
            if drops and not evidence.fills_cache:
                # The same batches, or a rare slow sample could pass for the hand-off.
                batches = max(1, driver_totals(as_given[-1:]).batches // plan.workers)
                second, seed = _for_items(plan, batches), usual.trial.seed
            second = structs.replace(second, trial=LoaderTrial(seed, drops, self._primes))
            dropping.append(self.run(second))
            evidence.cost = _cost_of(dropping)
            if not evidence.from_memory and (cached := self._replay(second, dropping[-1])):
                replayed.append((_making_seconds(dropping[-1]), _making_seconds(cached)))
                fetching, again = map(sum, zip(*replayed, strict=True))
                evidence.storage_share = max(0, 1 - again / fetching)

        until, cost = budget.spent + _SHARE_FOR_ROUNDS * budget.seconds, 2 * self.cost(plan)
        self.attempt("the loader's stages", cost, one_round)
        for _ in range(_ROUNDS - 1):
            if not evidence.untested and budget.spent + cost < until:
                self.attempt("the loader's stages again", cost, one_round)

    def _replay(self, plan: Plan, log: RunLog) -> RunLog | None:
        """Reads the same samples again. Returns None if they were not cached after all."""
        first = self.result_of(plan, [log])
        is_small = first.summary.wraps and (first.database.size_bytes or 0) < memory_bytes() / 2
        again = _for_items(plan, min(each.items for each in first.runs[0].readers))
        replay = self.run(again := again.with_options(cache="warm" if is_small else "as-is"))
        total, before = self.result_of(again, [replay]).summary, first.summary.disk_bytes
        if total.disk_bytes is not None and before:
            return replay if total.disk_bytes < before / 10 else None
        return replay if came_from_memory(total) else None

    @property
    def _samples_in_a_pass(self) -> float | None:
        total, facts = self.evidence.result.summary, self.evidence.result.data_loader
        if facts and facts.batches and total.batches:
            return facts.batches * total.items / total.batches
        return total.items / total.wraps / self.plan.workload.workers if total.wraps else None

    @property
    def _pass_seconds(self) -> float:
        """That of the job as it is."""
        rate, demand = self.evidence.result.summary.items_per_second, self.evidence.demand
        if demand and self._job.workload.step_time:
            rate = 1 / (1 / rate + 1 / demand.rate)  # at worst, they take turns
        return (self._samples_in_a_pass or math.inf) * self.plan.workers / rate

    def _try(self, what: str, plan: Plan) -> Result | None:
        return self.attempt(what, self.cost(plan), partial(self.measure, plan))

    def _as_trial(self, plan: Plan) -> Plan:
        workload = plan.workload
        primes = self._primes or bool(workload.step_time and self._start_is_slight)
        primes = primes and not (workload.passes or workload.report_interval)
        trial = plan.trial or LoaderTrial(next(self._seeds), False, primes)
        return structs.replace(plan, trial=trial)

    def _timed(self, plan: Plan, seconds: float | None = None) -> Plan:
        seconds = round(seconds or self.seconds, 2)
        return plan.lasting(seconds / 4, 1, 0).with_options(repeat=None, duration=seconds)


def _waiting(result: Result, demand: Demand | None) -> float:
    """A loader that is measured by itself is all of its job."""
    if not demand or demand.by == "consumer":
        return 1
    return max(0, 1 - result.summary.items_per_second / demand.rate)


def _place_of(log: RunLog, loader: str) -> Place | None:
    """The function of `--loader` mostly makes its DataLoader itself."""
    if job := log.opened[0].job:
        return Place(job.file, job.line)
    if not (file := log.finished[0].code.get("loader")):
        return None
    source = source_of(file)
    function = source.definition(loader.rpartition(":")[2])
    lines = range(function.lineno, (function.end_lineno or 0) + 1) if function else range(1, 2)
    made = {call.lineno for line in lines if (call := source.loader_at(line))}
    return Place(file, made.pop() if len(made) == 1 else lines[0])


def _for_items(plan: Plan, items: int) -> Plan:
    return plan.with_options(duration=None, interval=None, report_interval=items, repeat=1)


def _cost_of(logs: list[RunLog]) -> BatchCost | None:
    tally = driver_totals(logs)
    if not tally.fetch_ns:
        return None
    parts = tally.fetch_ns, tally.collate_ns, tally.fetch_cpu_ns
    # What the main process does for a dropped batch is hand-off all the same.
    waiting = sum(x.seconds - x.cpu_seconds for log in logs for x in log.intervals) * 1e9
    return BatchCost(*(x / 1e9 / tally.batches for x in (*parts, waiting - tally.restart_ns)))


def _making_seconds(log: RunLog) -> float:
    """Of one batch: inside a DataLoader's workers, or else as the loop saw it."""
    tally = driver_totals([log])
    return (tally.fetch_ns / 1e9 or sum(each.seconds for each in log.intervals)) / tally.batches
