"""Screens each change once, and confirms the best with paired runs."""

from collections.abc import Mapping, Sequence
from functools import partial

from dbthroughput.analysis.comparison import FEWEST_PAIRS
from dbthroughput.analysis.explain.changes import Change, changes_to
from dbthroughput.analysis.explain.evidence import Confirmation
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.experiments.explain.passes import NO_TIME_FOR_PASSES
from dbthroughput.experiments.explain.runner import ExperimentRunner
from dbthroughput.measure.result import Result, head_start

_CHANGES_TO_CONFIRM, _MOST_PAIRS = 3, 10
_WORTH_CONFIRMING, _CLEAR_GAIN = 0.95, 1.2  # one run is noisy
_SECONDS_OF_TURNS = 0.5
_LEAST_PATIENCE = 1.5  # the unchanged side gets this many of the changed side's passes
NO_FAIR_START = (
    "each run would find cached what an earlier one has fetched; give --cache cold, warm or a size"
)


def try_changes(runner: ExperimentRunner) -> None:
    evidence, options = runner.evidence, runner.plan.dataset.backend.load().options
    changes = list(changes_to(evidence, options, runner.has_native, runner.can_prefetch))
    _screen(runner, changes)
    waiting = most_promising(changes, evidence.screened, _WORTH_CONFIRMING)
    for index, change in enumerate(waiting):
        what, seconds = f"confirming {change.label}", runner.budget.left / (len(waiting) - index)
        if evidence.warms_itself:
            evidence.untested.append(Untested(what, NO_FAIR_START))
        elif not evidence.needs_whole_passes:
            _confirm(runner, what, change, seconds)
        elif change.label in evidence.pass_seconds:
            _confirm_by_passes(runner, what, change, seconds)
        else:
            evidence.untested.append(Untested(what, NO_TIME_FOR_PASSES))


def _screen(runner: ExperimentRunner, changes: Sequence[Change]) -> None:
    evidence = runner.evidence

    def screen(change: Change) -> None:
        total, usual_pass = runner.measure(change.workload), evidence.usual_pass_seconds
        speedup = total.items_per_second / evidence.result.summary.items_per_second
        if evidence.needs_whole_passes and total.wraps:
            evidence.pass_seconds[change.label] = total.seconds
        elif evidence.needs_whole_passes:  # its pass takes longer than this run did
            speedup = min(speedup, usual_pass / total.seconds)
        evidence.screened[change.label] = speedup

    for change in changes:
        if runner.can_start_fairly(change.workload):
            runner.attempt(change.label, runner.cost(), partial(screen, change))
        else:
            evidence.untested.append(Untested(change.label, NO_FAIR_START))


def most_promising(
    changes: Sequence[Change], screened: Mapping[str, float], least: float
) -> list[Change]:
    """Returns one of each family. Clear gains come first, and of those the easiest to accept."""

    def place(change: Change) -> tuple[bool, int, float]:
        speedup = screened[change.label]
        return speedup < _CLEAR_GAIN, change.rank, -speedup

    best: dict[str, Change] = {}
    for change in sorted((x for x in changes if screened.get(x.label, 0) > least), key=place):
        best.setdefault(change.family, change)
    return list(best.values())[:_CHANGES_TO_CONFIRM]


def doubt_about(found: Confirmation, given: Result) -> str | None:
    """A gain in short runs under a held cache may be only the head start of a pass."""
    if found.low and 1 < found.low <= head_start(given.summary.held_fraction):
        return "its gain is small enough to come from the start of a pass alone; raise --budget"
    return None


def _confirm(runner: ExperimentRunner, what: str, change: Change, seconds: float) -> None:
    evidence, result = runner.evidence, runner.evidence.result
    whole_runs = 2 * runner.cost(runner.run_seconds / 2) + _queueing_seconds(runner, change)
    pair_seconds = max(whole_runs, runner.overhead + _SECONDS_OF_TURNS)
    pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, int(seconds / pair_seconds) - 2))

    def confirm() -> None:
        paired = runner.compare([result.workload, change.workload], pairs, covers=True)
        found = Confirmation.of(paired)
        doubt = doubt_about(found, result) if evidence.storage_matters else None
        if doubt := paired.why_inconclusive or doubt:
            evidence.untested.append(Untested(what, doubt))
        else:
            evidence.confirmations[change.label] = found

    runner.attempt(what, pairs * pair_seconds, confirm)


def _confirm_by_passes(runner: ExperimentRunner, what: str, change: Change, seconds: float) -> None:
    evidence, own = runner.evidence, runner.evidence.pass_seconds[change.label]
    fixed = runner.stretch * own + 2 * runner.overhead + _queueing_seconds(runner, change)
    limit = max(_LEAST_PATIENCE * own, (seconds / FEWEST_PAIRS - fixed) / runner.stretch)
    pair_seconds = fixed + runner.stretch * min(limit, evidence.usual_pass_seconds)
    pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, int(seconds / pair_seconds) - 1))

    def confirm() -> None:
        sides = [evidence.result.workload, change.workload]
        evidence.confirmations[change.label] = runner.compare_passes(sides, pairs, limit)

    runner.attempt(what, pairs * pair_seconds, confirm)


def _queueing_seconds(runner: ExperimentRunner, change: Change) -> float:
    """More workers than CPUs start one after another."""
    cpus = runner.evidence.result.runs[0].hosts[0].cpu_count
    return max(0, change.workload.workers / cpus - 1) * runner.overhead
