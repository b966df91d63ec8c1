"""Runs of one whole pass, which are stopped if they take too long."""

from collections.abc import Callable, Sequence

from dbthroughput.analysis import estimates
from dbthroughput.analysis.explain.evidence import Confirmation
from dbthroughput.experiments.pairing import comparing_command
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog

NO_TIME_FOR_PASSES = (
    "whole passes did not fit, and the start of a cold one can mislead; raise --budget, or ask "
    "about later epochs with a size such as --cache 10%"
)


def pool_passes(plan: Plan, logs: Sequence[RunLog]) -> Result:
    """Its workload names the limit that ended the runs."""
    is_whole = all(each.wraps for log in logs for each in log.totals.values())
    limit = {"duration": None} if is_whole and plan.workload.passes else {"passes": None}
    return pool(plan.with_options(runs=len(logs), **limit), [[log] for log in logs])


def confirm_by_passes(
    sides: Sequence[Plan], pairs: int, run: Callable[[Plan], RunLog]
) -> Confirmation:
    """Both sides have the same time limit, so a pass that it cuts short can only hide a gain."""
    logs: list[list[RunLog]] = [[], []]
    for index in range(pairs):
        for side in (index % 2, 1 - index % 2):
            logs[side].append(run(sides[side]))
    baseline, candidate = map(pool_passes, sides, logs)
    ratios = [
        old.summary.seconds / new.summary.seconds if new.summary.wraps else 1
        for old, new in zip(baseline.runs, candidate.runs, strict=True)
    ]
    workloads = [side.workload for side in sides]
    command = comparing_command(workloads[0], workloads[1], ["--pairs", str(pairs)])
    return Confirmation(*estimates.paired(ratios), command, candidate, not baseline.workload.passes)
