"""`dbthroughput compare`."""

from typing import Any

import click

from dbthroughput.analysis.comparison import (
    DEFAULT_TOLERANCE,
    FEWEST_PAIRS,
    Terms,
    parse_tolerance,
)
from dbthroughput.cli.measuring import ProgressDisplay, deliver, exit_if_inconclusive
from dbthroughput.cli.options import (
    GroupedCommand,
    flag,
    given,
    output_flags,
    parse_workload_words,
    take_outputs,
    workload_flags,
)
from dbthroughput.cli.program import GATE_FAILED, INCONCLUSIVE
from dbthroughput.errors import UsageError
from dbthroughput.experiments.compare import compare_paths
from dbthroughput.measure.options import convert_options
from dbthroughput.measure.workload import RUN_ALONE, SET_BY_COMPARE
from dbthroughput.system.shell import split_command
from dbthroughput.training.trials import IN_A_COMPARISON, Trials
from dbthroughput.units import spell_share

_TOLERANCE = spell_share(DEFAULT_TOLERANCE)


def _side_options(text: str) -> dict[str, Any]:
    arguments, options = parse_workload_words(split_command(text))
    if arguments:
        raise UsageError(f"{arguments[0]!r} is not an option")
    return convert_options(options)


@click.command(
    "compare",
    cls=GroupedCommand,
    params=[*workload_flags(RUN_ALONE + SET_BY_COMPARE), *output_flags()],
)
@click.argument("baseline", required=False)
@click.argument("candidate", required=False)
@flag("--baseline-args", '"OPTIONS"', _side_options, "Workload options for the baseline alone.")
@flag("--candidate-args", '"OPTIONS"', _side_options, "Workload options for the candidate alone.")
@flag("--tolerance", "SHARE", str, f"The loss that is no regression. Default: {_TOLERANCE}.")
@flag("--pairs", "N", str, f"Pairs of runs; at least {FEWEST_PAIRS}. Default: until it is settled.")
@click.option("--strict", is_flag=True, help="Exit with status 4 if noise leaves it open.")
@click.option(
    "--force",
    is_flag=True,
    help="Compare saved results of different workloads, or an edit that changes data.",
)
def command(
    baseline: str | None, candidate: str | None, strict: bool, force: bool, **options: Any
) -> None:
    """Tell whether CANDIDATE reads more slowly than BASELINE.

    Give two databases, the same one twice, or two result files of run --runs.
    With --job, give none.
    Workload options hold for both sides. A regression exits with status 1.
    """
    outputs = take_outputs(options)
    own = [options.pop(f"{side}_args") or {} for side in ("baseline", "candidate")]
    pairs, tolerance = options.pop("pairs"), options.pop("tolerance")
    with ProgressDisplay("Comparing") as display:
        comparison = compare_paths(
            [baseline, candidate],
            given(options),
            own,
            pairs=pairs,
            terms=Terms(parse_tolerance(_TOLERANCE if tolerance is None else tolerance), strict),
            force=force,
            executor=Trials(display, IN_A_COMPARISON),
            outputs=outputs.paths,
        )
    deliver([comparison], outputs)
    if not comparison.complete:
        raise KeyboardInterrupt
    exit_if_inconclusive(comparison.why_inconclusive)
    if comparison.verdict == "regression":
        raise click.exceptions.Exit(GATE_FAILED)
    if comparison.verdict == "inconclusive" and strict:
        raise click.exceptions.Exit(INCONCLUSIVE)
