"""Runs a plan for a command, which reports an interrupted run as it does a finished one."""

from collections.abc import Callable

from dbthroughput.analysis.warnings import with_warnings
from dbthroughput.cli.program import tell
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.result import Result
from dbthroughput.measure.session import Interrupted, Listener, measure
from dbthroughput.report.text import warning_line


def measure_and_report(
    plan: Plan, listener: Listener, report: Callable[[Result], object] = lambda result: None
) -> None:
    try:
        result = measure(plan, listener)
    except Interrupted as interruption:
        result = interruption.result
    result = with_warnings(result)
    report(result)
    tell("".join(map(warning_line, result.warnings)))
    if not result.complete:
        raise KeyboardInterrupt
