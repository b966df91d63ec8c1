"""Writes a synthetic database, in a worker so that Ctrl-C need not wait for the engine."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.datasets.synthetic import Recipe, synthetic_records
from dbthroughput.errors import DatabaseError, UsageError
from dbthroughput.system.atomic import creating
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.crew import Crew
from dbthroughput.system.worker import WorkerDied
from dbthroughput.units import format_bytes


def generate(
    path: Path,
    backend: Registration,
    recipe: Recipe,
    on_progress: Callable[[int], object] = lambda records: None,
) -> None:
    if not backend.load()._implements("write"):
        raise UsageError(f"the backend {backend.name} cannot write databases")
    with errors_about(path), creating(path) as staged:
        free = shutil.disk_usage(staged.parent).free
        if recipe.incompressible_bytes > free:
            needed = format_bytes(recipe.incompressible_bytes)
            raise DatabaseError(path, f"it needs {needed}, and only {format_bytes(free)} is free")
        request = {"path": str(staged), "backend": asdict(backend), "recipe": asdict(recipe)}
        try:
            with Crew(f"{__name__}:write_database", [request]) as crew:
                while not crew.finished:
                    for _, message in crew.receive():
                        on_progress(message["records"])
        except WorkerDied as death:
            raise DatabaseError(path, str(death)) from None
        except DatabaseError as error:
            raise DatabaseError(path, error.cause) from None


def write_database(request: Message, channel: Channel) -> None:
    path = Path(request["path"])
    records = synthetic_records(Recipe(**request["recipe"]))
    with errors_about(path):
        Registration(**request["backend"]).load().write(path, _reporting(records, channel))


def _reporting(records: Iterable[Record], channel: Channel) -> Iterator[Record]:
    count = 0
    for count, record in enumerate(records, 1):
        yield record
        channel.send_progress("records", count)
    channel.send({"records": count})
