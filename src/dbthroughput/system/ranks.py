"""The commands that take part in one run: this one alone, or every rank of an MPI job."""

import os
from collections.abc import Sequence
from typing import TypeVar

Value = TypeVar("Value")


class RankGroup:
    """Without MPI a run has one rank. All ranks make the same calls in order, but for `check`."""

    rank = 0
    size = 1
    leads_host = True

    def __init__(self) -> None:
        self.host = os.uname().nodename

    def exchange(self, value: Value) -> list[Value]:
        """Waits for all ranks, and returns each one's value."""
        return [value]

    def go_on(self) -> None:
        """Starts another measurement after `collect`, which an interrupt can end again."""

    def share(self, descriptors: Sequence[int]) -> None:
        """Copies rank 0's content of these files into every other rank's."""

    def check(self) -> None:
        """Raises if another rank has failed or was interrupted."""

    def interrupt(self) -> None:
        """Tell the others that we were interrupted. All then go on to `collect`."""

    def collect(self, value: Value) -> list[Value]:
        """Makes the last exchange, which also works after an interrupt."""
        return [value]
