"""`dbthroughput explain`."""

from typing import Any

import click

from dbthroughput.analysis.explain.investigation import DEFAULT_BUDGET, explain
from dbthroughput.cli.measuring import ProgressDisplay
from dbthroughput.cli.options import GroupedCommand, given, parsed_by, workload_flags
from dbthroughput.cli.reporting import deliver, output_flags, take_outputs
from dbthroughput.measure import kinds
from dbthroughput.measure.options import make_workload, refuse_those_of_run
from dbthroughput.measure.workload import RUN_ALONE, RUN_LENGTH
from dbthroughput.units import parse_rate, spell_duration


@click.command(
    "explain",
    cls=GroupedCommand,
    params=[*workload_flags(hidden=RUN_ALONE + RUN_LENGTH), *output_flags()],
)
@click.argument("path")
@click.option(
    "--budget",
    metavar="DURATION",
    default=spell_duration(DEFAULT_BUDGET),
    callback=parsed_by(kinds.duration(shortest=1).convert),
    help=f"The most time to take, besides listing keys. Default: {spell_duration(DEFAULT_BUDGET)}.",
)
@click.option(
    "--min-rate",
    metavar="N",
    callback=parsed_by(parse_rate),
    help="The items/s that you need: tell whether the data side keeps up. No gate.",
)
def command(path: str, budget: float, min_rate: float | None, **options: Any) -> None:
    """Tell what limits a workload on PATH, and what would help.

    Describe your real workload with the options of run. The budget decides how
    long each experiment is. The cache is evicted only under --cache cold.
    """
    outputs, options = take_outputs(options), given(options)
    refuse_those_of_run(options)
    with ProgressDisplay("Experimenting") as display:
        workload = make_workload(path, options)
        explanation = explain(workload, budget, min_rate, display, outputs.paths)
    deliver([explanation], outputs)
    if not explanation.complete:
        raise KeyboardInterrupt
