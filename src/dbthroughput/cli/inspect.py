"""`dbthroughput inspect`."""

from pathlib import Path
from typing import Any

import click

from dbthroughput.backends.destinations import check_destinations
from dbthroughput.cli.options import GroupedCommand
from dbthroughput.cli.reporting import deliver, output_flags, take_outputs
from dbthroughput.cli.sources import SOURCE_OPTIONS, find_source, source_flags
from dbthroughput.cli.widgets import StepBars
from dbthroughput.datasets.inspect import inspect
from dbthroughput.report.outputs import FORMATS_OF_ANY_DOCUMENT
from dbthroughput.system.shell import our_command


@click.command(
    "inspect", cls=GroupedCommand, params=[*source_flags(), *output_flags(FORMATS_OF_ANY_DOCUMENT)]
)
@click.argument("path")
@click.option(
    "--verify", is_flag=True, help="Read everything, with all checks. Damage exits with status 3."
)
def command(path: str, verify: bool, **options: Any) -> None:
    """Tell what is in the database at PATH.

    A large database is sampled. Nothing is ever unpickled.
    """
    outputs = take_outputs(options, FORMATS_OF_ANY_DOCUMENT)
    source, workload = find_source(path, options, verify)
    check_destinations(outputs.paths, {Path(path): source.backend})
    repeat = our_command("inspect", [path], ["--verify"] * verify + workload.words(SOURCE_OPTIONS))
    with StepBars() as bars:
        found = inspect(source, verify, repeat, bars.show)
    deliver([found], outputs)
