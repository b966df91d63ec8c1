"""Refuses, before anything runs, a file that could not or must not be written afterwards."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from dbthroughput.backends.dataset import Dataset
from dbthroughput.errors import UsageError
from dbthroughput.system.atomic import require_writable


def check_destinations(destinations: Sequence[Path], inputs: Iterable[Dataset | Path]) -> None:
    """`inputs` are the datasets and the other files that the command reads."""
    if not destinations:
        return
    owners: dict[object, str] = {}
    for each in inputs:
        if isinstance(each, Dataset):
            owners |= dict.fromkeys(map(_identity, each.footprint()), f"the database {each.name}")
        else:
            owners[_identity(each)] = f"the input {each}"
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
    """It is the same for all names of a file, bind mounts and hard links included."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino
