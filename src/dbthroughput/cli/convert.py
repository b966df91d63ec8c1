"""`dbthroughput convert`."""

from pathlib import Path
from typing import Any

import click

from dbthroughput.backends.registry import lookup
from dbthroughput.cli.options import GroupedCommand, given, source_flags
from dbthroughput.cli.program import show, tell
from dbthroughput.cli.widgets import StepBars
from dbthroughput.datasets.convert import convert
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import find_dataset
from dbthroughput.report.terminal import printable, warning_lines
from dbthroughput.units import format_seconds


@click.command("convert", cls=GroupedCommand, params=source_flags("limit"))
@click.argument("source_path", metavar="SOURCE")
@click.argument("destination", metavar="DEST")
@click.option("--to-type", required=True, metavar="NAME", help="The backend to write.")
def command(source_path: str, destination: str, to_type: str, **options: Any) -> None:
    """Copy the records of SOURCE into a new database, DEST.

    The copy is read back and checked before it appears. --type, --lock, --option,
    --table and --limit are about SOURCE.
    """
    backend = lookup(to_type)
    workload = make_workload(source_path, given(options))
    source = find_dataset(workload, verifying=True)
    with StepBars() as bars:
        done, warnings = convert(
            source, Path(destination), backend, workload.table, workload.limit, bars.show
        )
    show(
        f"{printable(destination)}: {backend.name}, {done.records:,} records, copied in "
        f"{format_seconds(done.seconds_copying)} and checked in "
        f"{format_seconds(done.seconds_checking)}\n"
    )
    tell(warning_lines(warnings))
