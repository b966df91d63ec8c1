"""What the experiments found about a user's loader, before any conclusion is drawn."""

from dataclasses import dataclass, field
from typing import NamedTuple

from dbthroughput.analysis.explain.evidence import Confirmation, Surroundings
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.measure.result import Result, came_from_memory


class BatchCost(NamedTuple):
    """Seconds to make one batch, in the process that makes it."""

    whole: float
    collate: float
    cpu: float
    # Between two batches that are dropped there, without the time to start and to end a pass.
    interval: float = 0


@dataclass
class LoaderEvidence:
    result: Result  # of the loader alone, with no consumer and no accelerator
    needed_rate: float | None = None
    needed_by: str = "min-rate"
    left_out_wait: float | None = None  # for a first batch, where the runs start after that
    paced: Result | None = None  # with --step-time; the changes are then tried with that too
    has_repeats: bool = False  # each worker delivers all the samples
    cost: BatchCost | None = None  # of a DataLoader
    storage_share: float | None = None  # of the time to make a batch, by reading it again cached
    database: Result | None = None  # of our own reader
    prefetched: Result | None = None  # the same, with --prefetch
    surroundings: Surroundings | None = None
    changed: dict[str, Result] = field(default_factory=dict)  # of one run, by change
    confirmations: dict[str, Confirmation] = field(default_factory=dict)
    untested: list[Untested] = field(default_factory=list)

    @property
    def from_memory(self) -> bool:
        return bool(came_from_memory(self.result.summary))

    @property
    def warms_itself(self) -> bool:
        fetches = came_from_memory(self.result.summary) is False
        return fetches and not self.result.workload.cache_policy.controls_the_start

    @property
    def screened(self) -> dict[str, float]:
        usual = (self.paced or self.result).summary.items_per_second
        return {name: x.summary.items_per_second / usual for name, x in self.changed.items()}

    @property
    def samples_in_a_pass(self) -> float | None:
        total, facts = self.result.summary, self.result.data_loader
        if facts and facts.batches and total.batches:
            return facts.batches * total.items / total.batches
        return total.items / total.wraps / self.result.workload.workers if total.wraps else None

    @property
    def cores(self) -> int:
        return self.result.runs[0].hosts[0].cpu_count

    @property
    def batch_seconds(self) -> float:
        """The time between two batches of one loader."""
        total = self.result.summary
        return total.seconds * self.result.workload.workers / (total.batches or 1)
