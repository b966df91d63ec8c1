"""Screens each change once, and confirms the best with paired runs."""

from collections.abc import Sequence
from functools import partial

from dbthroughput.analysis.comparison import FEWEST_PAIRS
from dbthroughput.analysis.explain.changes import Change, changes_to
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.analysis.explain.laboratory import Laboratory

_CHANGES_TO_CONFIRM, _MOST_PAIRS = 2, 10
_WORTH_CONFIRMING = 0.95  # one run is noisy
_SECONDS_OF_TURNS = 0.5
_NO_FAIR_START = "it would read what an earlier run has cached; give --cache cold or warm"


def try_changes(lab: Laboratory) -> None:
    options = lab.plan.backend.load().known_options
    promising = _screen(lab, list(changes_to(lab.evidence, options, lab.has_native)))
    waiting = promising[:_CHANGES_TO_CONFIRM]
    for index, change in enumerate(waiting):
        _confirm(lab, change, lab.budget.left / (len(waiting) - index))


def _screen(lab: Laboratory, changes: Sequence[Change]) -> list[Change]:
    """The best of each family, best first."""
    screened, usual = lab.evidence.screened, lab.evidence.result.summary.items_per_second

    def screen(change: Change) -> None:
        screened[change.label] = lab.measure(change.workload).items_per_second / usual

    for change in changes:
        if lab.can_start_fairly(change.workload):
            lab.attempt(change.label, lab.cost(), partial(screen, change))
        else:
            lab.evidence.untested.append(Untested(change.label, _NO_FAIR_START))
    best: dict[str, Change] = {}
    for change in sorted(changes, key=lambda each: -screened.get(each.label, 0)):
        if screened.get(change.label, 0) > _WORTH_CONFIRMING:
            best.setdefault(change.family, change)
    return list(best.values())


def _confirm(lab: Laboratory, change: Change, seconds: float) -> None:
    result = lab.evidence.result
    queued_starts = max(0, change.workload.workers / result.runs[0].hosts[0].cpu_count - 1)
    whole_runs = 2 * lab.cost(lab.run_seconds / 2) + queued_starts * lab.overhead
    pair_seconds = max(whole_runs, lab.overhead + _SECONDS_OF_TURNS)
    pairs = max(FEWEST_PAIRS, min(_MOST_PAIRS, int(seconds / pair_seconds) - 1))

    def confirm() -> None:
        comparison = lab.compare([result.workload, change.workload], pairs)
        lab.evidence.confirmations[change.label] = comparison

    lab.attempt(f"confirming {change.label}", pairs * pair_seconds, confirm)
