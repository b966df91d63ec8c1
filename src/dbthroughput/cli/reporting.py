"""The output flags, and delivering what they ask for."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import click

from dbthroughput.cli.options import GroupedOption
from dbthroughput.cli.program import show, tell
from dbthroughput.document import Document
from dbthroughput.report.outputs import FORMATS, Outputs
from dbthroughput.report.terminal import warning_lines


def output_flags(formats: Sequence[str] = FORMATS) -> list[click.Parameter]:
    flags: list[click.Parameter] = [
        GroupedOption(
            ["--format"],
            group="Output",
            type=click.Choice(formats, case_sensitive=False),
            metavar="NAME",
            help=f"What standard output gets: {', '.join(formats)}. Default: text.",
        ),
        GroupedOption(
            ["--output"],
            group="Output",
            multiple=True,
            metavar="[FORMAT:]FILE",
            help="Also write this file, in the format of its ending, or else JSON. Repeatable.",
        ),
    ]
    if "template" in formats:
        example = "'{type},{items_per_second:.0f}'"
        help = f"Print a line for each result, such as {example}."
        flags.append(GroupedOption(["--template"], group="Output", metavar="TEXT", help=help))
    return flags


def take_outputs(options: dict[str, Any], formats: Sequence[str] = FORMATS) -> Outputs:
    """Removes the values of `output_flags` from `options`."""
    shown, files = options.pop("format"), options.pop("output")
    return Outputs(shown, files, options.pop("template", None), formats)


def deliver(
    documents: Sequence[Document], outputs: Outputs, shown: Callable[[], str] | None = None
) -> None:
    """`shown` gives standard output's text, where some of it is there already."""
    with ExitStack() as writes:  # one that fails must not lose the others
        for index in reversed(range(len(outputs.paths))):
            writes.callback(outputs.write_file, index, documents)
        show(shown() if shown else outputs.render(outputs.shown, documents))
    warnings = [warning for document in documents for warning in document.warnings]
    tell("".join(dict.fromkeys(warning_lines([warning]) for warning in warnings)))
