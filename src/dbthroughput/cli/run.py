"""`dbthroughput run`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from dbthroughput.cli.measuring import Display, measure_and_report
from dbthroughput.cli.options import GroupedCommand, workload_flags
from dbthroughput.cli.program import show
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.result import DatabaseFacts, Interval, Result
from dbthroughput.measure.workload import Workload
from dbthroughput.report.outputs import FORMATS, Output, parse_output
from dbthroughput.report.text import IntervalTable


class _RunDisplay(Display):
    def __init__(self, format_name: str, files: Sequence[Output]) -> None:
        self._format_name = format_name
        self._files = files
        self._table: IntervalTable | None = None

    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        # Under MPI, the other ranks' intervals come only at the end.
        if self._format_name == "text" and not workload.mpi:
            self._table = IntervalTable(database, workload, workload.workers * workload.threads)

    def measured(self, intervals: Sequence[Interval]) -> None:
        if self._table:
            show(self._table.add(intervals))

    def finished(self, result: Result) -> None:
        with ExitStack() as writes:  # one that fails must not lose the others
            for file in self._files:
                writes.callback(file.write, result)
            show(self._table.close(result) if self._table else FORMATS[self._format_name](result))


@click.command("run", cls=GroupedCommand, params=workload_flags())
@click.argument("path")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(FORMATS), case_sensitive=False),
    metavar="|".join(FORMATS),
    default="text",
    help="What standard output gets. Default: text.",
)
@click.option(
    "--output",
    multiple=True,
    metavar="[FORMAT:]FILE",
    help="Also write this file: text for .txt, otherwise JSON. Repeatable.",
)
def command(path: str, format_name: str, output: Sequence[str], **options: Any) -> None:
    """Time reading the database at PATH.

    Reads keys and values, wraps around at the end, and reports items/s for each
    interval. Durations are written 250ms or 2m; counts, 5000 or 1M.
    """
    workload = make_workload(path, options)
    files = [parse_output(argument) for argument in output]
    measure_and_report(workload, _RunDisplay(format_name, files), [file.path for file in files])
