"""Writes a synthetic database."""

import shutil
from dataclasses import asdict
from pathlib import Path

from dbthroughput.backends.batches import in_batches
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.datasets.jobs import (
    OnProgress,
    Progress,
    Source,
    ignore_progress,
    new_database,
    run_job,
)
from dbthroughput.datasets.synthetic import Recipe, synthetic_records
from dbthroughput.errors import DatabaseError
from dbthroughput.system.channel import Channel, Message
from dbthroughput.units import format_bytes


def generate(
    path: Path,
    backend: Registration,
    recipe: Recipe,
    on_progress: OnProgress = ignore_progress,
) -> None:
    with new_database(path, backend) as staged:
        free = shutil.disk_usage(staged.parent).free
        if recipe.incompressible_bytes > free:
            needed = format_bytes(recipe.incompressible_bytes)
            raise DatabaseError(path, f"it needs {needed}, and only {format_bytes(free)} is free")
        request = {"path": str(staged), "backend": asdict(backend), "recipe": asdict(recipe)}
        run_job(
            write_database,
            request,
            Source(str(staged), backend, backend.resolve_options({}), ()),
            on_progress,
        )


def write_database(request: Message, channel: Channel) -> None:
    path, recipe = Path(request["path"]), Recipe(**request["recipe"])
    backend, records = Registration(**request["backend"]).load(), synthetic_records(recipe)
    if backend._implements("_fit_value") and not recipe.tensors:
        records = ((key, backend._fit_value(key, value)) for key, value in records)
    with errors_about(path):
        backend.write(
            path, Progress(channel, "Writing", recipe.records).counting(in_batches(records))
        )
        backend._compact(path)
