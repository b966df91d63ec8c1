"""Makes flags of the workload's options, and shows them in groups."""

from collections.abc import Callable
from typing import Any

import click

from dbthroughput.errors import UsageError
from dbthroughput.measure.workload import OPTIONS, flag_of


class GroupedCommand(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                option = OPTIONS.get(parameter.name or "")
                groups.setdefault(option.group if option else "Output", []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)


def workload_flags() -> list[click.Parameter]:
    """They give text, or None where not used; `make_workload` does the rest."""
    return [
        click.Option(
            [flag_of(name)],
            metavar=option.kind.metavar,
            is_flag=option.kind.metavar is None or None,  # False would make the value optional
            multiple=option.kind.repeatable,
            help=option.help,
        )
        for name, option in OPTIONS.items()
    ]


def parsed_by(parse: Callable[[str], Any]) -> Callable[[click.Context, click.Parameter, str], Any]:
    """A click callback, for a flag that is no workload option."""

    def callback(context: click.Context, parameter: click.Parameter, text: str) -> Any:
        try:
            return parse(text)
        except UsageError as error:
            raise UsageError(f"{parameter.opts[0]}: {error}") from None

    return callback
