"""`dbthroughput sweep`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from dbthroughput.backends.destinations import check_destinations
from dbthroughput.cli.cases import Variation, make_requests, parse_variation
from dbthroughput.cli.measuring import ProgressDisplay, exit_if_inconclusive
from dbthroughput.cli.options import GroupedCommand, flag, given, workload_flags
from dbthroughput.cli.program import FAILED, tell
from dbthroughput.cli.reporting import deliver, output_flags, take_outputs
from dbthroughput.experiments.sweep import sweep
from dbthroughput.measure.options import convert_options
from dbthroughput.measure.workload import RUN_ALONE, spell_options
from dbthroughput.report.terminal import printable
from dbthroughput.system.shell import our_command


@click.command(
    "sweep", cls=GroupedCommand, params=[*workload_flags(hidden=RUN_ALONE), *output_flags()]
)
@click.argument("paths", nargs=-1, metavar="[PATH]...")
@flag(
    "--vary",
    "NAME=A,B",
    parse_variation,
    "Try each value of a workload option, such as workers=1,2,4. Repeatable.",
    multiple=True,
)
@click.option("--cases", metavar="FILE", help="A case on each line, written as for run.")
def command(
    paths: Sequence[str], vary: Sequence[Variation], cases: str | None, **options: Any
) -> None:
    """Rank every combination of options on every PATH.

    Workload options hold for all cases. Unless they set a length, each run is short.
    """
    outputs, options = take_outputs(options), given(options)
    requests = make_requests(paths, cases, options, vary)
    if cases is not None:
        check_destinations(outputs.paths, [Path(cases)])
    words = [word for variation in vary for word in ("--vary", variation.text)]
    words += [] if cases is None else ["--cases", cases]
    words += spell_options(convert_options(options))
    with ProgressDisplay("Sweeping") as display:
        swept = sweep(requests, our_command("sweep", paths, words), display, outputs.paths)
    deliver([swept], outputs)
    if outputs.shown != "text":
        for skipped in swept.skipped:
            tell(printable(f"skipped {skipped.name}: {skipped.reason}") + "\n")
    if not swept.complete:
        raise KeyboardInterrupt
    if failed := [case for case in swept.cases if case.error]:
        tell("".join(printable(f"error in {case.name}: {case.error}") + "\n" for case in failed))
        raise click.exceptions.Exit(FAILED)
    exit_if_inconclusive(swept.why_inconclusive)
