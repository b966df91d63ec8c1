"""How a command hears of its runs."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

from dbthroughput.measure.result import DatabaseFacts, Interval, Run
from dbthroughput.measure.workload import Workload


class Listener:
    """Hears of a command's runs while they go on."""

    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        """The first record has been read."""

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        """Is entered while keys are listed, and gives a function that takes the count so far."""
        return nullcontext(lambda count: None)

    def measured(self, intervals: Sequence[Interval]) -> None:
        """These intervals have just finished."""

    def ran(self, run: Run) -> None:
        """One of a workload's several runs has just finished."""

    def waiting(self) -> None:
        """Is called often while workers are waited for. Raising ends them."""

    def advanced(self, done: int, total: int) -> None:
        """A command that runs several workloads has come this far. Nothing is being timed."""
