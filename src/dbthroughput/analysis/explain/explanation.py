"""What `explain` concludes. The field names are those of its JSON."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from dbthroughput.document import Document
from dbthroughput.measure.result import Result

STAGES = ("storage", "engine", "binding", "decode", "consumer")


@dataclass(frozen=True)
class Ceiling:
    name: str
    bytes_per_second: float
    reached: float  # the share of it that each of the workload's readers gets


@dataclass(frozen=True)
class Scaling:
    workers: int
    items_per_second: float


@dataclass(frozen=True, kw_only=True)
class Supply:
    """Whether reading and decoding, without the consumer, deliver what is needed."""

    needed: float
    needed_by: str  # min-rate, step-time or consumer
    items_per_second: float
    keeps_up: bool
    workers_needed: int | None
    scaling: tuple[Scaling, ...]
    verdict: str
    estimated_cores: int | None = None
    utilisation: float | None = None  # of a loader's accelerator


@dataclass(frozen=True)
class DatabaseAlone:
    """What one of our own readers gets from the data that a loader reads."""

    items_per_second: float
    command: str
    prefetched_items_per_second: float | None = None
    whole_passes: bool = False
    code: tuple[str, ...] = ()  # the lines that make a loader prefetch


@dataclass(frozen=True, kw_only=True)
class Advice:
    change: str
    speedup: float
    low: float
    high: float
    command: str
    workers: int | None = None  # after the change
    at_least: bool = False  # the figures are lower bounds
    code: tuple[str, ...] = ()  # the lines that make the change in a loader


@dataclass(frozen=True, kw_only=True)
class Trial:
    change: str
    screened: float  # the speed-up in one run
    outcome: Literal["confirmed", "within the noise", "slower", "screened only"]


@dataclass(frozen=True)
class Untested:
    what: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Explanation(Document):
    """Times are seconds of wall time for each item."""

    kind: ClassVar[str] = "explain"

    verdict: str
    bottleneck: str | None
    stages: Mapping[str, float]
    remainder: float
    seconds_per_item: float
    engine_includes_binding: bool
    ceilings: tuple[Ceiling, ...]
    supply: Supply | None
    advice: tuple[Advice, ...]
    trials: tuple[Trial, ...]
    untested: tuple[Untested, ...]
    scatter: float | None
    budget: float
    seconds: float
    result: Result
    complete: bool
    database_alone: DatabaseAlone | None = None
    epoch: Literal["first", "every"] | None = None
