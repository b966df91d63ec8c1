"""Takes the steps from a workload to its explanation."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dbthroughput.analysis.explain.explanation import Explanation
from dbthroughput.analysis.explain.reasoning import conclude
from dbthroughput.experiments.explain.breakdown import (
    measure_ceilings,
    measure_supply,
    time_cached_reads,
)
from dbthroughput.experiments.explain.budget import Budget
from dbthroughput.experiments.explain.runner import ExperimentRunner
from dbthroughput.experiments.explain.trials import try_changes
from dbthroughput.measure.listener import Listener
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.series import Series
from dbthroughput.measure.workload import OPTIONS, RUN_LENGTH, Workload
from dbthroughput.system.shell import our_command
from dbthroughput.units import spell_duration

DEFAULT_BUDGET = 60.0


def explain(
    workload: Workload,
    seconds: float,
    min_rate: float | None,
    listener: Listener,
    outputs: Sequence[Path] = (),
) -> Explanation:
    """Ctrl-C gives an incomplete explanation, or KeyboardInterrupt if no run had finished."""
    budget, complete = Budget(seconds, listener), False
    with Series(budget) as series:
        runner = ExperimentRunner(make_plan(workload, outputs), min_rate, budget, series)
        with suppress(KeyboardInterrupt):
            # The most telling first, since the budget may end after any.
            runner.repeat_as_given()
            time_cached_reads(runner)
            measure_ceilings(runner)
            measure_supply(runner)
            try_changes(runner)
            complete = True
    words = workload.words(name for name in OPTIONS if name not in RUN_LENGTH)
    words += ["--min-rate", f"{min_rate:.15g}"] if min_rate else []
    words += ["--budget", spell_duration(seconds)] if seconds != DEFAULT_BUDGET else []
    command = our_command("explain", [workload.path], words)
    return conclude(runner.evidence, command, seconds, budget.spent, complete)
