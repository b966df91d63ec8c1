"""Refuses, before anything runs, a file that could not or must not be written afterwards."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import UsageError
from dbthroughput.system.atomic import require_writable


def check_destinations(
    destinations: Sequence[Path], inputs: Mapping[Path, Registration | None]
) -> None:
    """`inputs` are what the command reads, each with its backend if it is a known database."""
    if not destinations:
        return
    owners: dict[object, str] = {}
    for path, registration in inputs.items():
        parts = [path]
        if registration:
            backend = registration.load()
            with errors_about(path):
                parts += [*backend._footprint(path), *backend.data_files(path)]
        owner = f"the database {path}" if registration else f"the input {path}"
        owners |= dict.fromkeys(map(_identity, parts), owner)
    taken = set()
    for destination in destinations:
        real = Path(os.path.realpath(destination))
        # A link inside the database counts too, wherever it points.
        link_folder = Path(os.path.realpath(destination.parent))
        for place in [real, *real.parents, link_folder, *link_folder.parents]:
            if (identity := _identity(place)) in owners:
                raise UsageError(f"{destination} is part of {owners[identity]}; write it elsewhere")
        if real in taken:
            raise UsageError(f"{destination} is named for two outputs")
        taken.add(real)
        require_writable(destination)


def _identity(path: Path) -> object:
    """The same for all names of a file, bind mounts and hard links included."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
