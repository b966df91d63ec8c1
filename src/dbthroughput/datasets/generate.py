"""Writes a synthetic database."""

import shutil
from pathlib import Path

from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.backends.support.batches import in_batches
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.datasets.jobs import OnProgress, Progress, new_dataset, run_job
from dbthroughput.datasets.synthetic import Recipe, synthetic_records
from dbthroughput.errors import DatabaseError
from dbthroughput.system.channel import Channel, Message
from dbthroughput.units import format_bytes


class Generate(Message):
    dataset: Dataset
    recipe: Recipe


class Generated(Message):
    pass


def generate(
    path: Path, backend: Registration, recipe: Recipe, on_progress: OnProgress | None = None
) -> None:
    with new_dataset(path, backend) as staged:
        if recipe.incompressible_bytes > (free := shutil.disk_usage(path.parent).free):
            needed = format_bytes(recipe.incompressible_bytes)
            raise DatabaseError(path, f"it needs {needed}, and only {format_bytes(free)} is free")
        run_job(write_database, Generate(staged, recipe), Generated, staged, on_progress)


def write_database(request: Generate, channel: Channel) -> None:
    recipe, writer = request.recipe, request.dataset.backend.writer()
    (path,) = request.dataset.parts
    records = synthetic_records(recipe)
    batches = in_batches(records if recipe.tensors else writer.fit(records))
    counted = Progress(channel, "Writing", recipe.records).counting(batches)
    with errors_about(path):
        writer.write(Path(path), [(DEFAULT_TABLE, counted)])
        writer.compact(Path(path))
    channel.send(Generated())
