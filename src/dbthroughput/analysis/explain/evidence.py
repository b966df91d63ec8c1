"""What the experiments found, before any conclusion is drawn."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.measure.result import Result, Stages, came_from_memory
from dbthroughput.notice import DIRECT_READS

_NOTABLE_SHARE = 0.15


@dataclass(frozen=True)
class Surroundings:
    """Rates are in bytes a second, for one thread."""

    raw_read: float | None
    memory_copy: float
    scatter: float | None


class Confirmation(NamedTuple):
    """What paired runs showed of a change."""

    ratio: float
    low: float | None
    high: float | None
    command: str
    candidate: Result
    is_lower_bound: bool = False  # the unchanged side was stopped before its pass ended

    @classmethod
    def of(cls, found: Comparison) -> "Confirmation":
        return cls(found.ratio, found.low, found.high, found.command, found.candidate)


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
    pass_seconds: dict[str, float] = field(default_factory=dict)  # where screening ended a pass
    confirmations: dict[str, Confirmation] = field(default_factory=dict)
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
    def needs_whole_passes(self) -> bool:
        """The start of a cold pass can rank two settings the wrong way round.

        That of a held one is off by at most its `head_start`, so it will do where none fits.
        """
        policy = self.result.workload.cache_policy
        is_in_reach = policy.is_cold or (policy.holds and self.result.summary.wraps > 0)
        return is_in_reach and self.storage_matters

    @property
    def usual_pass_seconds(self) -> float:
        """It is infinite if no run as given ended a pass."""
        total = self.result.summary
        return total.seconds / total.wraps if total.wraps >= len(self.result.runs) else math.inf

    @property
    def needed_rate(self) -> float | None:
        if self.min_rate or not self.stages.consumer:
            return self.min_rate or self.step_rate
        return self.result.summary.items_per_second * self.stages.total / self.stages.consumer
