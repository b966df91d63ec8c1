"""Screens each change once, and confirms the best with paired runs."""

from collections.abc import Mapping, Sequence
from functools import partial

from dbthroughput.analysis.comparison import FEWEST_PAIRS
from dbthroughput.analysis.explain.changes import Change, changes_to
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.experiments.explain.runner import ExperimentRunner

_CHANGES_TO_CONFIRM, _MOST_PAIRS = 2, 10
_WORTH_CONFIRMING = 0.95  # one run is noisy
_SECONDS_OF_TURNS = 0.5
NO_FAIR_START = "it would read what an earlier run has cached; give --cache cold or warm"


def try_changes(runner: ExperimentRunner) -> None:
    options = runner.plan.dataset.backend.load().options
    _screen(runner, changes := list(changes_to(runner.evidence, options, runner.has_native)))
    waiting = most_promising(changes, runner.evidence.screened, _WORTH_CONFIRMING)
    for index, change in enumerate(waiting):
        _confirm(runner, change, runner.budget.left / (len(waiting) - index))


def _screen(runner: ExperimentRunner, changes: Sequence[Change]) -> None:
    screened, usual = runner.evidence.screened, runner.evidence.result.summary.items_per_second

    def screen(change: Change) -> None:
        screened[change.label] = runner.measure(change.workload).items_per_second / usual

    for change in changes:
        if runner.can_start_fairly(change.workload):
            runner.attempt(change.label, runner.cost(), partial(screen, change))
        else:
            runner.evidence.untested.append(Untested(change.label, NO_FAIR_START))


def most_promising(
    changes: Sequence[Change], screened: Mapping[str, float], least: float
) -> list[Change]:
    """Returns the best of each family, best first."""
    best: dict[str, Change] = {}
    for change in sorted(changes, key=lambda each: -screened.get(each.label, 0)):
        if screened.get(change.label, 0) > least:
            best.setdefault(change.family, change)
    return list(best.values())[:_CHANGES_TO_CONFIRM]


def _confirm(runner: ExperimentRunner, change: Change, seconds: float) -> None:
    result = runner.evidence.result
    queued_starts = max(0, change.workload.workers / result.runs[0].hosts[0].cpu_count - 1)
    whole_runs = 2 * runner.cost(runner.run_seconds / 2) + queued_starts * runner.overhead
    pair_seconds = max(whole_runs, runner.overhead + _SECONDS_OF_TURNS)
    pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, int(seconds / pair_seconds) - 1))

    def confirm() -> None:
        comparison = runner.compare([result.workload, change.workload], pairs)
        runner.evidence.confirmations[change.label] = comparison

    runner.attempt(f"confirming {change.label}", pairs * pair_seconds, confirm)
