"""What a result records of a `DataLoader`. Workers import this, and not the whole result."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class DataLoaderFacts:
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    shuffles: bool
    batches: int | None = None  # in a pass
    dataset: Literal["map", "concatenated", "iterable"] | None = None
