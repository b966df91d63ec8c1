"""Writes a synthetic database."""

import shutil
from itertools import islice
from pathlib import Path

from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.datasets.jobs import OnProgress, Progress, new_dataset, run_job
from dbthroughput.datasets.splitting import numbered_names, part_sizes, place_for
from dbthroughput.datasets.synthetic import Recipe, synthetic_records
from dbthroughput.errors import DatabaseError, UsageError
from dbthroughput.system.channel import Channel, Message
from dbthroughput.units import format_bytes


class Generate(Message):
    dataset: Dataset
    recipe: Recipe
    parts: int


class Generated(Message):
    pass


def generate(
    path: Path,
    backend: Registration,
    recipe: Recipe,
    parts: int = 1,
    on_progress: OnProgress | None = None,
) -> None:
    if parts > recipe.records:
        raise UsageError(f"--parts {parts} is more than the {recipe.records:,} records")
    with new_dataset(path, backend) as staged:
        if recipe.incompressible_bytes > (free := shutil.disk_usage(path.parent).free):
            needed = format_bytes(recipe.incompressible_bytes)
            raise DatabaseError(path, f"it needs {needed}, and only {format_bytes(free)} is free")
        run_job(write_database, Generate(staged, recipe, parts), Generated, staged, on_progress)


def write_database(request: Generate, channel: Channel) -> None:
    recipe, writer = request.recipe, request.dataset.backend.writer()
    path, names = request.dataset.name, numbered_names(request.parts, request.dataset.backend.name)
    records = synthetic_records(recipe)
    batches = in_batches(records if recipe.tensors else writer.fit(records))
    counted = Progress(channel, "Writing", recipe.records).counting(batches)
    with errors_about(path):
        for name, size in zip(names, part_sizes(recipe.records, request.parts), strict=True):
            writer.write(part := place_for(path, name), [(DEFAULT_TABLE, islice(counted, size))])
            writer.compact(part)
    channel.send(Generated())
