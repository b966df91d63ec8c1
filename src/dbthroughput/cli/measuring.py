"""Runs a workload for a command, which reports an interrupted run as it does a finished one."""

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

import click

from dbthroughput.analysis.warnings import with_warnings
from dbthroughput.cli.program import exit_status_of, tell
from dbthroughput.errors import Error
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.result import Result
from dbthroughput.measure.session import Interrupted, Listener, measure
from dbthroughput.measure.workload import Workload
from dbthroughput.report.text import warning_lines
from dbthroughput.system.team import Team, join_team


class Display(Listener):
    """What a command shows of a run."""

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        if not sys.stderr.isatty():
            return super().listing(total)
        from dbthroughput.cli.widgets import progress_bar

        return progress_bar("Listing keys", total)

    def finished(self, result: Result) -> None:
        """The run has ended, or was interrupted."""


def measure_and_report(workload: Workload, display: Display, outputs: Iterable[Path] = ()) -> None:
    team = Team()
    try:
        with join_team(workload.mpi) as team:
            result = measure(make_plan(workload, team, outputs), display)
    except Interrupted as interruption:
        result = interruption.result
    except Error as error:
        if team.rank == 0:
            raise
        raise click.exceptions.Exit(exit_status_of(error)) from None  # rank 0 tells the cause
    if team.rank == 0:
        result = with_warnings(result)
        display.finished(result)
        tell(warning_lines(result))
    if not result.complete:
        raise KeyboardInterrupt
