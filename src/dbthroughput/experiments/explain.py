"""`explain`: measure, split the time, ask each cause, try its changes, and confirm the best."""

import math
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from dbthroughput.analysis.comparison import FEWEST_PAIRS, Comparison, Terms
from dbthroughput.analysis.diagnosis import conclude
from dbthroughput.analysis.estimates import Total, of_rate
from dbthroughput.analysis.evidence import (
    Attempt,
    Change,
    Confirmation,
    pass_seconds,
)
from dbthroughput.analysis.explanation import Explanation
from dbthroughput.backends.registry import Inapplicable
from dbthroughput.errors import Error
from dbthroughput.experiments.causes import changes_to
from dbthroughput.experiments.lab import Budget, Lab, OutOfTime
from dbthroughput.experiments.pairing import (
    comparing_command,
    in_whole_runs,
    judge_pairs,
    run_pairs,
)
from dbthroughput.measure.options import words_of
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.result import head_start
from dbthroughput.measure.runs import Executor
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.measure.workload import OPTIONS, RUN_LENGTH, Workload
from dbthroughput.system.shell import our_command
from dbthroughput.units import spell_duration

DEFAULT_BUDGET = 60.0

_CHANGES_TO_CONFIRM, _MOST_PAIRS = 3, 10
_WORTH_CONFIRMING, _CLEAR_GAIN = 1.0, 1.2  # in one run, which is noisy
_SHARE_FOR_SCREENING_A_PASS = 0.05
_SLOWER_PASS = 1.5  # one side's pass may take this many of the other's before it is stopped
_NO_FAIR_START = (
    "each run would find cached what an earlier one has fetched; give --cache cold, warm or a size"
)
_NO_TIME_FOR_PASSES = (
    "whole passes did not fit, and the start of a cold one can mislead; raise --budget, or ask "
    "about later epochs with a size such as --cache 10%"
)
_HEAD_START = "its gain is small enough to come from the start of a pass alone; raise --budget"


def explain(
    workload: Workload,
    seconds: float | None,
    min_rate: float | None,
    listener: Listener,
    outputs: Sequence[Path] = (),
) -> Explanation:
    """Explains a workload on a database. Ctrl-C gives the result so far, if any."""
    with Executor(budget := Budget(seconds or DEFAULT_BUDGET, listener)) as executor:
        return explain_plan(make_plan(workload, outputs), min_rate, budget, executor, workload)


def explain_plan(
    plan: Plan, min_rate: float | None, budget: Budget, executor: Executor, given: Workload
) -> Explanation:
    try:
        lab, complete = Lab(plan, min_rate, budget, executor), False
    except OutOfTime:
        raise Error("not even one run fits into --budget; raise that") from None
    budget.listing_is_free = False
    with closing(lab), suppress(KeyboardInterrupt):
        lab.split_time()
        _try_changes(lab)
        complete = True
    seconds = None if budget.seconds == DEFAULT_BUDGET else budget.seconds
    command = explaining_command(given, min_rate, seconds)
    return conclude(lab.evidence, command, budget.seconds, budget.spent, complete)


def explaining_command(given: Workload, min_rate: float | None, budget: float | None) -> str:
    words = words_of(given, (name for name in OPTIONS if name not in RUN_LENGTH))
    words += ["--min-rate", f"{min_rate:.15g}"] if min_rate else []
    words += ["--budget", spell_duration(budget)] if budget else []
    return our_command("explain", [given.path], words)


def _try_changes(lab: Lab) -> None:
    for change in changes_to(lab.evidence):
        _screen(lab, change)
    waiting = most_promising(lab.evidence.attempts)
    for index, attempt in enumerate(waiting):
        _confirm(lab, attempt, lab.budget.left / (len(waiting) - index))


def most_promising(attempts: Iterable[Attempt]) -> list[Attempt]:
    """Returns one of each family. Clear gains come first, and of those the easiest to accept."""

    def order(attempt: Attempt) -> tuple[float, ...]:
        is_slight = attempt.speedup < _CLEAR_GAIN
        return is_slight, attempt.change.rank, -attempt.speedup

    best: dict[str, Attempt] = {}
    for each in sorted(attempts, key=order):
        if each.speedup > _WORTH_CONFIRMING:
            best.setdefault(each.change.family, each)
    return list(best.values())[:_CHANGES_TO_CONFIRM]


def _screen(lab: Lab, change: Change) -> None:
    """Tries it in one run."""
    evidence, usual_pass = lab.evidence, pass_seconds(lab.evidence.result)
    is_shuffled = change.settings.get("order") != "sequential" and evidence.result.is_shuffled
    if evidence.warms_itself and not is_shuffled:
        return lab.skip(change.label, _NO_FAIR_START)
    if not lab.make_data_for(change):
        return None
    try:
        plan = lab.trial_of(change)
    except Inapplicable:
        return None
    if evidence.needs_whole_passes:  # a slower pass could not be confirmed anyway
        most = max(lab.seconds, _SHARE_FOR_SCREENING_A_PASS * lab.budget.seconds)
        plan = plan.for_passes(1, round(min(_SLOWER_PASS * usual_pass + 0.1, most), 3))

    def measure() -> None:
        total = (result := lab.measure(plan)).summary
        speedup = total.items_per_second / evidence.result.summary.items_per_second
        if evidence.needs_whole_passes and not total.wraps:  # it takes longer than this run did
            speedup = min(speedup, usual_pass / total.seconds)
        evidence.attempts.append(Attempt(change, result, speedup))

    return lab.attempt(change.label, lab.cost(plan), measure)


def _confirm(lab: Lab, attempt: Attempt, seconds: float) -> None:
    """Tries it in as many pairs of runs as suit that time."""
    evidence, what = lab.evidence, f"confirming {attempt.change.label}"
    if evidence.warms_itself:
        return lab.skip(what, _NO_FAIR_START)
    sides = [lab.baseline_for(attempt.change), lab.trial_of(attempt.change, attempt.speedup)]
    pair_seconds = lab.pair_cost(sides)
    if by_passes := evidence.needs_whole_passes:
        if (own := pass_seconds(attempt.result)) == math.inf:
            return lab.skip(what, _NO_TIME_FOR_PASSES)
        fixed = lab.cost(sides[1], own) + lab.overhead
        limit = max(_SLOWER_PASS * own, (seconds / (FEWEST_PAIRS + 1) - fixed) / lab.stretch)
        pair_seconds = fixed + lab.stretch * min(limit, pass_seconds(evidence.result))
        sides = [side.for_passes(1, round(limit, 3)) for side in sides]
    count = max(FEWEST_PAIRS, min(_MOST_PAIRS, int(seconds / pair_seconds) - 2))

    def measure() -> None:
        pairing = (
            in_whole_runs(sides, lab.executor.run, "passes") if by_passes else lab.pairing(sides)
        )
        pairs = []
        for pair in run_pairs(pairing, count):
            pairs.append(pair)
            lab.budget.show_progress()
        found = judge_pairs(pairing, pairs, Terms(), "")
        outcome = _of_passes(found, sides) if by_passes else _of_rates(found, sides)
        is_slight = 1 < (outcome.low or 0) <= head_start(evidence.result.summary.held_fraction)
        if doubt := found.baseline.why_inconclusive or found.candidate.why_inconclusive:
            lab.skip(what, doubt)
        elif is_slight and evidence.storage_matters and not by_passes:
            lab.skip(what, _HEAD_START)
        else:
            attempt.confirmation = outcome

    return lab.attempt(what, count * pair_seconds, measure)


def _of_rates(found: Comparison, sides: Sequence[Plan]) -> Confirmation:
    old, new = (side.workload.without(["warmup", "passes"]) for side in sides)
    command = comparing_command(old, new, [])
    return Confirmation(found.ratio, found.low, found.high, command, found.candidate)


def _of_passes(found: Comparison, sides: Sequence[Plan]) -> Confirmation:
    """Returns a lower bound: a pass that was cut short counts as going on as fast as the other."""
    runs = zip(found.baseline.runs, found.candidate.runs, strict=True)
    ratios = [
        old.seconds / new.seconds + max(0, 1 - old.items / new.items) if new.wraps else 1
        for old, new in ((x.summary, y.summary) for x, y in runs)
    ]
    command = comparing_command(sides[0].workload, sides[1].workload, ["--pairs", str(len(ratios))])
    was_cut = not found.baseline.workload.passes
    mean = of_rate([Total(ratio, 1) for ratio in ratios])
    return Confirmation(*mean, command, found.candidate, was_cut, found.ratio if was_cut else None)
