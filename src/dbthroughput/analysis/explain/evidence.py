"""What the experiments found, before any conclusion is drawn."""

from dataclasses import dataclass, field

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.measure.result import Result, Stages
from dbthroughput.measure.statistics import came_from_memory
from dbthroughput.notice import DIRECT_READS

_NOTABLE_SHARE = 0.15


@dataclass(frozen=True)
class Surroundings:
    """Rates are in bytes a second, for one thread."""

    raw_read: float | None
    memory_copy: float
    scatter: float | None


@dataclass
class Evidence:
    result: Result  # of the workload as given
    min_rate: float | None = None
    step_rate: float | None = None  # what the simulated accelerators could take
    # CPU seconds to read one cached record and do nothing with it, by engine.
    cached_read: dict[str, float] = field(default_factory=dict)
    surroundings: Surroundings | None = None
    data_rates: dict[int, float] = field(default_factory=dict)  # without the consumer, by workers
    screened: dict[str, float] = field(default_factory=dict)  # speed-ups, by change
    confirmations: dict[str, Comparison] = field(default_factory=dict)
    untested: list[Untested] = field(default_factory=list)

    @property
    def from_memory(self) -> bool:
        """Where that is unknown, a reader's waiting counts as storage."""
        return bool(came_from_memory(self.result.summary))

    @property
    def stages(self) -> Stages:
        assert self.result.summary.stages
        return self.result.summary.stages

    @property
    def reading_share(self) -> float:
        return self.stages.read / self.stages.total

    @property
    def storage_matters(self) -> bool:
        """Until cached reads are timed, all reading is taken for fetching."""
        cached = self.cached_read.get(self.result.workload.engine, 0) * self.result.summary.items
        return (
            not self.from_memory and self.stages.read - cached > _NOTABLE_SHARE * self.stages.total
        )

    @property
    def warms_itself(self) -> bool:
        """Whether each run leaves cached what the next would have had to fetch."""
        fetches = came_from_memory(self.result.summary) is False
        is_direct = any(each.code == DIRECT_READS for each in self.result.warnings)
        keeps_it = not (self.result.workload.cache_policy.evicts or is_direct)
        return fetches and keeps_it and self.storage_matters

    @property
    def needed_rate(self) -> float | None:
        if self.min_rate or not self.stages.consumer:
            return self.min_rate or self.step_rate
        return self.result.summary.items_per_second * self.stages.total / self.stages.consumer
