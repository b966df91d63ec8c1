"""`dbthroughput run`."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from dbthroughput.cli.measuring import measure_and_report
from dbthroughput.cli.options import GroupedCommand, workload_flags
from dbthroughput.cli.program import show
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.result import DatabaseFacts, Interval, Result
from dbthroughput.measure.session import Listener
from dbthroughput.measure.workload import Workload, make_workload
from dbthroughput.report import text
from dbthroughput.report.outputs import FORMATS, parse_output


class _LiveText(Listener):
    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        self._heading = text.heading(database, workload)

    def measured(self, intervals: Sequence[Interval]) -> None:
        # The heading waits for a row: a run that fails first prints nothing.
        show(self._heading + text.interval_rows(intervals))
        self._heading = ""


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

    Reads keys and values in order, wraps around at the end, and reports items/s for each
    interval. Durations are written 250ms or 2m; counts, 5000 or 1M.
    """
    workload = make_workload(path, options)
    files = [parse_output(argument) for argument in output]
    plan = make_plan(workload, [file.path for file in files])
    live = format_name == "text"

    def report(result: Result) -> None:
        with ExitStack() as writes:  # one that fails must not lose the others
            for file in files:
                writes.callback(file.write, result)
            show(text.summary(result) if live else FORMATS[format_name](result))

    measure_and_report(plan, _LiveText() if live else Listener(), report)
