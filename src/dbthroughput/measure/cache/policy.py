"""A cache policy decides what is in the page cache before and during timing."""

from collections.abc import Iterator
from typing import Protocol


class CacheControl(Protocol):
    """What a policy can do to the dataset's pages. The clock stands still meanwhile."""

    def load(self) -> None: ...

    def evict(self) -> None:
        """Also empties the engine's own caches."""

    def check(self) -> float | None:
        """Returns the cached share, if it is known, and notes it for the result."""

    def read_only_memory(self) -> bool:
        """Whether it is certain that nothing has come from storage so far."""


class CachePolicy:
    """This one leaves the cache as it is. A policy has no state, and runs alike on every rank."""

    loads = False
    """Whether all the data should be cached when timing starts."""
    evicts = False
    """Whether each run starts with none of it cached, which rules a warm-up out."""

    @property
    def controls_the_start(self) -> bool:
        return self.loads or self.evicts

    def prepare(self, cache: CacheControl) -> None:
        """Is called once, before any warm-up."""

    def rounds(self, cache: CacheControl) -> Iterator[int | None]:
        """Before each round of reading, yields the pass after which to pause, or None for never."""
        cache.check()
        yield None
