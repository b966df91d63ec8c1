"""From a workload to its explanation."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from dbthroughput.analysis.explain.budget import Budget
from dbthroughput.analysis.explain.dissection import (
    measure_ceilings,
    measure_supply,
    time_cached_reads,
)
from dbthroughput.analysis.explain.explanation import Explanation
from dbthroughput.analysis.explain.laboratory import Laboratory
from dbthroughput.analysis.explain.reasoning import conclude
from dbthroughput.analysis.explain.trials import try_changes
from dbthroughput.measure.listings import Listings
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.session import Listener
from dbthroughput.measure.workload import OPTIONS, RUN_LENGTH, Workload
from dbthroughput.system.shell import our_command
from dbthroughput.system.team import Team
from dbthroughput.units import spell_duration

DEFAULT_BUDGET = 60.0


def explain(
    workload: Workload,
    seconds: float,
    min_rate: float | None,
    listener: Listener,
    outputs: Sequence[Path] = (),
) -> Explanation:
    """After Ctrl-C the explanation is incomplete; if no run had finished, KeyboardInterrupt."""
    budget, complete = Budget(seconds, listener), False
    with Listings() as listings:
        lab = Laboratory(make_plan(workload, Team(), outputs), min_rate, budget, listings)
        with suppress(KeyboardInterrupt):
            # The most telling first, since the budget may end after any.
            lab.repeat_as_given()
            time_cached_reads(lab)
            measure_ceilings(lab)
            measure_supply(lab)
            try_changes(lab)
            complete = True
    words = workload.words(name for name in OPTIONS if name not in RUN_LENGTH)
    words += ["--min-rate", f"{min_rate:.15g}"] if min_rate else []
    words += ["--budget", spell_duration(seconds)] * (seconds != DEFAULT_BUDGET)
    command = our_command("explain", [workload.path], words)
    return conclude(lab.evidence, command, seconds, budget.spent, complete)
