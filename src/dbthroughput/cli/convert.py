"""`dbthroughput convert`."""

from pathlib import Path
from typing import Any, Literal

import click

from dbthroughput.backends.registry import lookup
from dbthroughput.backends.rows.format import Chunking
from dbthroughput.cli.options import (
    GroupedCommand,
    flag,
    given,
    incomplete_flag,
    parts_flag,
    source_flags,
)
from dbthroughput.cli.program import show, tell
from dbthroughput.cli.widgets import StepBars
from dbthroughput.datasets.convert import convert
from dbthroughput.datasets.copy_plan import Choices
from dbthroughput.masking import printable
from dbthroughput.measure import kinds
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import find_dataset
from dbthroughput.notices import warning_lines
from dbthroughput.units import format_seconds, in_parts


@click.command("convert", cls=GroupedCommand, params=source_flags("exclude", "limit"))
@click.argument("source_path", metavar="SOURCE")
@click.argument("destination", metavar="DEST")
@click.option("--to-type", required=True, metavar="NAME", help="The backend to write.")
@parts_flag("one for each part of SOURCE")
@click.option("--renumber", is_flag=True, help="Replace the keys by numbers, from 00000000.")
@flag(
    "--chunk-rows",
    "N",
    kinds.count(10**9).convert,
    "The rows in a chunk, row group or record batch.",
)
@click.option("--compression", metavar="NAME", help="Such as none, lz4, zstd or gzip.")
@click.option(
    "--values",
    type=click.Choice(["fields", "bytes"]),
    help="Make a column of each field of pickled dictionaries, or keep their bytes. Default: "
    "fields where that loses nothing, but bytes for Parquet.",
)
@incomplete_flag()
def command(
    source_path: str,
    destination: str,
    to_type: str,
    parts: int | None,
    renumber: bool,
    chunk_rows: int | None,
    compression: str | None,
    values: Literal["fields", "bytes"] | None,
    allow_incomplete: bool,
    **options: Any,
) -> None:
    """Copy the records of SOURCE into a new database, DEST.

    The copy is read back and checked before it appears. --type, --lock, --option,
    --table, --exclude and --limit are about SOURCE.
    """
    backend = lookup(to_type)
    workload = make_workload(source_path, given(options))
    source = find_dataset(workload, verifying=True)
    selection = workload.table, workload.exclude, workload.limit
    chunking = Chunking(chunk_rows, compression)
    choices = Choices(*selection, parts, renumber, allow_incomplete, chunking, values)
    with StepBars() as bars:
        done, warnings = convert(source, Path(destination), backend, choices, bars.show)
    show(
        f"{printable(destination)}: {backend.name}, {done.records:,} records"
        f"{in_parts(done.parts)}, "
        f"copied in {format_seconds(done.seconds_copying)} and checked in "
        f"{format_seconds(done.seconds_checking)}\n"
    )
    tell(warning_lines(warnings))
