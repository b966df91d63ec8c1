"""The commands that take part in one run: this one alone, or every rank of an MPI job."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

Value = TypeVar("Value")


class Team:
    """A team of one. Every member must make the same calls in the same order, but for `check`."""

    rank = 0
    size = 1
    leads_host = True

    def __init__(self) -> None:
        self.host = os.uname().nodename

    def exchange(self, value: Value) -> list[Value]:
        """Wait for all members, and give each one's value."""
        return [value]

    def share(self, descriptors: Sequence[int]) -> None:
        """Copy rank 0's content of these files into every other member's."""

    def check(self) -> None:
        """Raise if another member has failed or was interrupted."""

    def interrupt(self) -> None:
        """Tell the others that we were interrupted. All then go on to `collect`."""

    def collect(self, value: Value) -> list[Value]:
        """The last exchange, which also works after an interrupt."""
        return [value]


@contextmanager
def join_team(mpi: bool) -> Iterator[Team]:
    """An error that leaves the context ends the other members too."""
    if not mpi:
        yield Team()
        return
    from dbthroughput.system.mpi_team import MpiTeam

    with MpiTeam() as team:
        yield team
