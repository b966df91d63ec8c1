"""Takes the steps from a workload to its explanation."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dbthroughput.analysis.explain.explanation import Explanation
from dbthroughput.analysis.explain.loader_reasoning import conclude_about_loader
from dbthroughput.analysis.explain.reasoning import conclude
from dbthroughput.experiments.explain.breakdown import (
    measure_ceilings,
    measure_supply,
    time_cached_reads,
)
from dbthroughput.experiments.explain.budget import Budget
from dbthroughput.experiments.explain.loader import LoaderExperiments
from dbthroughput.experiments.explain.runner import ExperimentRunner
from dbthroughput.experiments.explain.trials import try_changes
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.shared_setup import Listener, SharedSetup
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
    budget = Budget(seconds, listener)
    words = workload.words(name for name in OPTIONS if name not in RUN_LENGTH)
    words += ["--min-rate", f"{min_rate:.15g}"] if min_rate else []
    words += ["--budget", spell_duration(seconds)] if seconds != DEFAULT_BUDGET else []
    command = our_command("explain", [workload.path], words)
    with SharedSetup(budget) as setup:
        steps = _explain_loader if workload.loader else _explain_reading
        return steps(make_plan(workload, outputs), min_rate, budget, setup, command)


def _explain_reading(
    plan: Plan, min_rate: float | None, budget: Budget, setup: SharedSetup, command: str
) -> Explanation:
    workload, complete = plan.workload, False
    # Its commands must work, and a batch size needs something that takes batches.
    unpaced = plan.with_options(
        step_time=None,
        mlperf=False,
        batch_size=workload.batch_size if workload.has_pipeline else None,
    )
    runner = ExperimentRunner(unpaced, min_rate, budget, setup)
    if workload.step_time and workload.batch_size and not min_rate:
        runner.evidence.step_rate = workload.workers * workload.batch_size / workload.step_time
    with suppress(KeyboardInterrupt):
        # The most telling first, since the budget may end after any.
        runner.repeat_as_given()
        time_cached_reads(runner)
        measure_ceilings(runner)
        measure_supply(runner)
        try_changes(runner)
        complete = True
    return conclude(runner.evidence, command, budget.seconds, budget.spent, complete)


def _explain_loader(
    plan: Plan, min_rate: float | None, budget: Budget, setup: SharedSetup, command: str
) -> Explanation:
    experiments, complete = LoaderExperiments(plan, min_rate, budget, setup), False
    with suppress(KeyboardInterrupt):
        experiments.carry_out()
        complete = True
    evidence = experiments.evidence
    return conclude_about_loader(evidence, command, budget.seconds, budget.spent, complete)
