"""`dbthroughput generate`."""

from pathlib import Path
from typing import Any

import click

from dbthroughput.backends.registry import lookup
from dbthroughput.cli.options import parsed_by
from dbthroughput.cli.program import show
from dbthroughput.cli.widgets import StepBars
from dbthroughput.datasets.generate import generate
from dbthroughput.datasets.synthetic import ENCODINGS, Recipe
from dbthroughput.records.descriptors import parse_descriptor
from dbthroughput.report.terminal import printable
from dbthroughput.units import parse_count, parse_share, parse_size_range


@click.command("generate")
@click.argument("path")
@click.option("--type", "type_name", required=True, metavar="NAME", help="The backend to write.")
@click.option(
    "--records",
    required=True,
    metavar="N",
    callback=parsed_by(parse_count),
    help="How many, such as 5000 or 1M.",
)
@click.option(
    "--value-size",
    metavar="SIZE",
    callback=parsed_by(parse_size_range),
    help="A size such as 100 or 4KiB, or a range such as 1kB-5kB.",
)
@click.option(
    "--tensor",
    "tensors",
    multiple=True,
    metavar="DESCRIPTOR",
    callback=parsed_by(lambda text: str(parse_descriptor(text))),
    help="Or make each value a tensor such as u8:chw:3x32x32, and a label. Repeatable.",
)
@click.option(
    "--encoding",
    type=click.Choice(ENCODINGS, case_sensitive=False),
    metavar="|".join(ENCODINGS),
    help="How tensors are stored. Default: tensors.",
)
@click.option(
    "--key-order",
    type=click.Choice(["sorted", "random"], case_sensitive=False),
    metavar="sorted|random",
    default="sorted",
    help="The order of writing. Default: sorted.",
)
@click.option(
    "--key-size",
    default="16",
    metavar="SIZE",
    callback=parsed_by(parse_size_range),
    help="A size or a range. Default: 16.",
)
@click.option(
    "--compressibility",
    default="none",
    metavar="SHARE",
    callback=parsed_by(parse_share),
    help="How much of each value is repetition, such as 0.5 or 50%. Default: none.",
)
@click.option(
    "--seed",
    default="0",
    metavar="N",
    callback=parsed_by(parse_count),
    help="The same seed gives the same records. Default: 0.",
)
def command(path: str, type_name: str, **ingredients: Any) -> None:
    """Write synthetic records to a new database at PATH."""
    backend, recipe = lookup(type_name), Recipe(**ingredients)
    with StepBars() as bars:
        generate(Path(path), backend, recipe, bars.show)
    show(f"{printable(path)}: {backend.name}, {recipe.records:,} records\n")
