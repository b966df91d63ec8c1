"""`explain` for a job or a loader: time it as it is, name the causes, and try their fixes."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from dbthroughput.analysis.explanation import Explanation, Untested
from dbthroughput.analysis.verdicts import judged
from dbthroughput.errors import Error
from dbthroughput.experiments.ceilings import raw_read_rate
from dbthroughput.experiments.explain import explaining_command
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.runs import SameData
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.measure.workload import Workload
from dbthroughput.training import flame_graph
from dbthroughput.training.causes.straggler import suspects
from dbthroughput.training.conclusions import Attempt, Evidence, conclude, lost_share
from dbthroughput.training.database_alone import time_database_alone
from dbthroughput.training.findings import findings_of, symptoms_of
from dbthroughput.training.messages import Observed, Parsed, Trial, WhatIf
from dbthroughput.training.profile import Profiles
from dbthroughput.training.same_data import compare_data
from dbthroughput.training.script_options import with_option
from dbthroughput.training.source import source_of
from dbthroughput.training.symptoms import Finding, Setting
from dbthroughput.training.thresholds import (
    BUDGET,
    LEAST_GAIN,
    PATIENCE,
    PRECISION,
    SHORTEST_TRIAL,
    SLIGHT,
    STARVED,
)
from dbthroughput.training.trials import Trials, observed_in
from dbthroughput.units import format_long_time

_MOST_PAIRS = 3
_TRIALS_TO_CONFIRM = 4  # a check of the data on each side, and a pair


def explain_job(
    workload: Workload,
    budget: float | None,
    min_rate: float | None,
    listener: Listener,
    outputs: Sequence[Path] = (),
    profile_file: Path | None = None,
) -> Explanation:
    """Explains a job or a loader. Ctrl-C gives the result so far, if any."""
    source_of.cache_clear()
    plan = make_plan(workload.without_length(), [*outputs, *filter(None, [profile_file])])
    with Trials(listener) as trials:
        lab, complete = _Lab(trials, plan, budget or BUDGET, min_rate), False
        with suppress(KeyboardInterrupt):
            lab.experiment()
            complete = True
    if profile_file:
        flame_graph.write(lab.evidence.symptoms.profile, profile_file)
    command = explaining_command(workload, min_rate, budget)
    return trials.with_warnings(conclude(lab.evidence, command, lab.budget, lab.spent, complete))


class _Lab:
    """Makes the trials, within a budget of training time. Set-up is not ours to shorten."""

    def __init__(self, trials: Trials, plan: Plan, budget: float, min_rate: float | None) -> None:
        """Makes the first trial, of the job as it is."""
        self._trials, self._plan, self.budget, self.spent = trials, plan, budget, 0.0
        least = min(SHORTEST_TRIAL, budget / 10)
        first = Trial(
            least_seconds=2 * least, most_seconds=budget / 6, replays=True, is_profiled=True
        )
        first = replace(first, may_count_batches=not min_rate)  # gains are ratios either way
        result, observed = self._time("the job as it is", plan, first)
        stream, total = observed.stream, result.summary
        assert stream
        # New workers may each repeat the job's set-up.
        patience = PATIENCE * max(1, observed.longest_batch) + 2 * result.runs[0].phases["set_up"]
        self._trial = Trial(least_seconds=least, most_seconds=budget / 15, patience=patience)
        self._check = replace(self._trial, purpose="check", most_seconds=budget / 6)
        self._parsed: list[Parsed] | None = observed.parsed  # None once an option has failed
        self._trial_seconds = min(self.spent, budget / 15)
        if stream.stall_ns > SLIGHT * 1e9 * total.seconds:  # to miss a stall would pass for a gain
            self._trial = replace(self._trial, batches=total.batches, most_seconds=budget / 3)
            self._trial_seconds = total.seconds
        profiles = Profiles(observed.reports)
        slow = {stream.facts.dataset or "": suspects(profiles[stream.facts.dataset])}
        needs_traces = observed.lacks_traces or any(slow.values())
        if needs_traces and lost_share(result, min_rate) >= STARVED:
            with self._counting("Tracing some batches"):
                tracing = replace(first, purpose="trace", slow_samples=slow)
                traced = trials.observe(self._plan, tracing).reports
            profiles.add(each for each in traced if "is_again" in each)
        symptoms = symptoms_of(
            profiles[stream.facts.dataset],
            stream=stream,
            waiting=lost_share(result, min_rate),
            batch_seconds=total.seconds * plan.workers / (total.batches or 1),
            has_steps=plan.workload.has_steps or bool(plan.workload.consumer),
            is_in_background=observed.is_in_background,
        )
        self.evidence = Evidence(result, symptoms, findings_of(symptoms), min_rate, [result])
        if profiles.failure:
            self._skip("the loader's lines", f"our sampler failed with {profiles.failure}")
        if observed.failure:
            self._skip("the job's ceiling", f"with its batches replayed, {observed.failure}")

    def experiment(self) -> None:
        """Screens the fix of each cause, and the best two together. Then proves the best first."""
        evidence, tried = self.evidence, set[object]([None])
        self._check_the_order()
        if evidence.symptoms.waiting < STARVED:
            return
        if evidence.result.why_inconclusive:
            self._skip("any fix", "the job as it is gave no figure to compare with")
            return
        chosen: list[Attempt] = []
        while finding := next((x for x in evidence.findings if x.fix.trial not in tried), None):
            tried.add(trial := finding.fix.trial)
            found = self._search(finding, trial) if isinstance(trial, Setting) else None
            found = self._screen((finding,), {}, trial) if isinstance(trial, WhatIf) else found
            if found and found.is_promising:
                chosen.append(found)
            elif found and not found.harm:
                self._withdraw(finding)
        for attempt in sorted(chosen + self._together(chosen), key=lambda each: -each.merit):
            self._confirm(attempt)
            # A cache that changes the data shows that the work was not the same each time.
            is_refuted = attempt.what_if and attempt.data and attempt.harm
            is_useless = attempt.gain and attempt.gain.ratio < LEAST_GAIN
            if len(attempt.findings) == 1 and (is_refuted or is_useless):
                self._withdraw(attempt.findings[0])
        self._time_the_data()

    def _check_the_order(self) -> None:
        """Cuts epochs short to compare their orders, where the first trial saw only one."""
        symptoms, plan = self.evidence.symptoms, self._plan
        loader = symptoms.loader
        if plan.workload.job and loader and loader.has_epochs and symptoms.stream.first_batches < 2:
            with suppress(Error), self._counting("Checking the order of epochs"):
                orders = [
                    x.order
                    for x in self._trials.digests(plan, self._check).epochs
                    if not (x.rank or x.loader)
                ]
                self._revise(
                    repeats_order=len(orders) > 1
                    and orders[0] is not None
                    and orders[0] == orders[1]
                )

    def _withdraw(self, finding: Finding) -> None:
        """Withdraws a cause whose trial gained nothing, so that another may claim its lines."""
        self._revise(useless=self.evidence.symptoms.useless | {finding.fix.trial})

    def _revise(self, **facts: object) -> None:
        self.evidence.symptoms = replace(self.evidence.symptoms, **facts)
        self.evidence.findings = findings_of(self.evidence.symptoms)

    def _search(self, finding: Finding, setting: Setting) -> Attempt | None:
        """Raises a setting for as long as that helps. Unless it did, lowers it in the same way.

        Of two values that are about as fast, the smaller one wins.
        """
        now = getattr(self.evidence.symptoms.stream.facts, setting.name) or 0

        def screen(value: int) -> Attempt | None:
            workers = {"num_workers": setting.workers} if setting.workers else {}
            return self._screen((finding,), workers | {setting.name: value}, None)

        if not (best := screen(value := setting.value)) or best.harm or not setting.most:
            return best
        while value < setting.most and self._is_starved(best):
            more = screen(larger := min(math.ceil(1.5 * value), setting.most))
            if not (more and more.screened > (1 + PRECISION) * best.screened):
                break
            best, value = more, larger
        # Only workers can get in each other's way, or in that of the step.
        can_crowd = setting.name == "num_workers" and value == setting.value
        while can_crowd and (smaller := value * 2 // 3) > now:
            if not (
                (fewer := screen(smaller)) and (1 + PRECISION) * fewer.screened > best.screened
            ):
                break
            best, value = fewer, smaller
        return best

    def _is_starved(self, attempt: Attempt) -> bool:
        return lost_share(attempt.results[0], self.evidence.min_rate) >= STARVED

    def _together(self, chosen: list[Attempt]) -> list[Attempt]:
        """Tries the best what-if with the best setting, if it leaves the job starved."""
        ranked = sorted(chosen, key=lambda each: -each.screened)
        what_if, setting = (next((x for x in ranked if bool(x.what_if) == y), None) for y in (1, 0))
        if not (what_if and setting and self._is_starved(what_if)):
            return []
        both = self._screen(what_if.findings + setting.findings, setting.settings, what_if.what_if)
        return [both] if both and both.screened >= LEAST_GAIN * ranked[0].screened else []

    def _screen(
        self, findings: tuple[Finding, ...], settings: dict[str, int], what_if: WhatIf | None
    ) -> Attempt | None:
        """Makes one trial. It prefers the script's own options, if they turn out to take effect."""
        workload = self._plan.workload
        kept = workload.dataloader if settings.get("num_workers", 1) else {}  # which need workers
        changed = workload.replace(dataloader={**kept, **{x: str(y) for x, y in settings.items()}})
        attempt = Attempt(findings=findings, workload=changed, settings=settings, what_if=what_if)
        if files := self._trials.irreversible():
            reason = f"it could change what the job writes to {files[0]}, which we cannot undo"
            self._skip(attempt.label, reason)
            return None
        is_one_to_confirm = any(each.is_promising for each in self.evidence.attempts)
        if not self._has_time_for(attempt.label, 1 + is_one_to_confirm * _TRIALS_TO_CONFIRM):
            return None
        if job := self._with_options(settings):
            own = replace(attempt, workload=workload.replace(job=job), results=[])
            self._trials.note_same_loaders(replace(self._plan, workload=own.workload), self._plan)
            facts = self._add_trial(own) and own.results[0].data_loader
            if facts and all(getattr(facts, name) == value for name, value in settings.items()):
                attempt = own
            else:
                self._parsed = None
        if attempt.results or self._add_trial(attempt):
            attempt.screened = attempt.results[0].rates[0] / self.evidence.result.rates[0]
        self.evidence.attempts.append(attempt)
        return attempt

    def _with_options(self, settings: dict[str, int]) -> str | None:
        """Returns the job's command with those settings, if it has an option for each."""
        workload, facts = self._plan.workload, self.evidence.symptoms.stream.facts
        job = workload.job if settings and not workload.dataloader else None
        for name, value in settings.items():
            if job and self._parsed is not None:
                job = with_option(job, self._parsed, name, getattr(facts, name), value)
        return job if self._parsed is not None else None

    def _add_trial(self, attempt: Attempt) -> bool:
        """Returns whether the job has come through it."""
        with self._noting_harm(attempt):
            plan = replace(self._plan, workload=attempt.workload)
            trial = replace(self._trial, what_if=attempt.what_if)
            attempt.results.append(self._time(attempt.label, plan, trial)[0])
        return not attempt.harm

    def _confirm(self, attempt: Attempt) -> None:
        """Checks its data, and times more pairs until its gain is settled."""
        evidence = self.evidence
        if not self._has_time_for(f"confirming {attempt.label}", trials=2):
            return
        with self._noting_harm(attempt), self._counting(f"Checking the data with {attempt.label}"):
            self._check_the_data(attempt)
        while not attempt.harm and len(attempt.results) < _MOST_PAIRS and self._add_trial(attempt):
            with self._noting_harm(attempt):
                if len(evidence.baselines) < len(attempt.results):
                    evidence.baselines.append(self._time("the job as it is", self._plan)[0])
                attempt.compare_with(evidence.baselines)
            low, high = attempt.gain and attempt.gain.low, attempt.gain and attempt.gain.high
            is_settled = math.log((high or math.inf) / (low or 1)) < 4 * PRECISION
            if is_settled or self.spent + 2 * self._trial_seconds > self.budget:
                return

    def _check_the_data(self, attempt: Attempt) -> None:
        what_if, is_lossy = attempt.what_if, bool(attempt.what_if and attempt.what_if.jpeg_side)
        if attempt.settings or not is_lossy:
            changed = replace(self._plan, workload=attempt.workload)
            check = replace(self._check, what_if=None if is_lossy else what_if)
            attempt.data = data = compare_data(self._trials, self._plan, changed, check)
            # Workers that persist would miss whatever the script does between two epochs.
            is_sure = data.is_same and self._plan.workload.job
            if not data.is_safe or ("persistent_workers" in attempt.settings and not is_sure):
                attempt.harm = data.how
        if is_lossy:
            attempt.data = SameData(False, "the pixels differ a little", is_safe=True)

    def _time_the_data(self) -> None:
        evidence, files = self.evidence, self._plan.files
        try:
            if files.parts and any(each.stored_bytes for each in evidence.findings):
                evidence.disk_rate = raw_read_rate(files.files(), SHORTEST_TRIAL / 5)
            if files.parts:
                evidence.alone = time_database_alone(self._trials, self._plan, evidence.result)
        except Error as error:
            self._skip("the database alone", str(error))

    def _time(self, what: str, plan: Plan, trial: Trial | None = None) -> tuple[Result, Observed]:
        with self._counting(f"Timing {what}"):
            log = self._trials.run(replace(plan, trial=trial or self._trial))
            self._plan = self._trials.prepared(self._plan)
        if observed_in(log).counts_batches:
            plan, self._plan = (each.with_options(batch_size=1) for each in (plan, self._plan))
        plan = replace(plan, files=self._plan.files, dataset=self._plan.dataset)
        return judged(pool(plan, [[log]]), "explain"), observed_in(log)

    @contextmanager
    def _counting(self, what: str) -> Iterator[None]:
        left = format_long_time(max(0, self.budget - self.spent))
        self._trials.listener.announce(f"{what}; at most {left} of training are left.")
        started = time.monotonic() - self._trials.set_up_seconds
        try:
            yield
        finally:
            self.spent += max(0, time.monotonic() - self._trials.set_up_seconds - started)

    @contextmanager
    def _noting_harm(self, attempt: Attempt) -> Iterator[None]:
        try:
            yield
        except Error as error:
            last = getattr(error, "__notes__", [""])[-1].strip().rpartition("\n")[2].strip()
            attempt.harm = str(error).partition(": ")[2] + f" ({last})" * bool(last)

    def _has_time_for(self, what: str, trials: int) -> bool:
        if self.spent + trials * self._trial_seconds <= self.budget:
            return True
        self._skip(what, "the budget left no time for it; raise --budget")
        return False

    def _skip(self, what: str, reason: str) -> None:
        self.evidence.untested.append(Untested(what, reason))
