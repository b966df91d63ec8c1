"""A cache policy decides what is in the page cache before and during timing."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

NOTABLY_CACHED = 0.1  # more than this share means that eviction has failed


class Pause(NamedTuple):
    """When a round of reading ends. With neither, it lasts as long as the run."""

    after_pass: int | None = None
    after_seconds: float | None = None


class CacheControl(Protocol):
    """What a policy can do to the dataset's pages. The clock stands still meanwhile."""

    def load(self) -> None: ...

    def evict(self) -> None:
        """Also empties the engine's own caches."""

    def check(self) -> float | None:
        """Returns the cached share, if it is known, and notes it for the result."""

    def data_size(self) -> int: ...

    def fill(self, size: float) -> None:
        """Loads this much of it, as an earlier pass would have left it."""

    def read_untimed(self, seconds: float) -> None: ...

    def trim(self, size: float) -> float:
        """Evicts the oldest pages beyond `size`, and notes the share that was held until now.

        Returns how many bytes had come since the last call, on the host with the most.
        """

    def read_only_memory(self) -> bool:
        """Whether it is certain that nothing has come from storage so far."""


class CachePolicy:
    """This one leaves the cache as it is. A policy has no state, and runs alike on every rank."""

    loads = False
    """Whether all the data should be cached when timing starts."""
    evicts = False
    """Whether each run starts by evicting it, which rules a warm-up out."""
    holds = False
    """Whether only some of it may be cached at a time, as if memory were short."""

    @property
    def is_cold(self) -> bool:
        return self.evicts and not self.holds

    @property
    def controls_the_start(self) -> bool:
        return self.loads or self.evicts

    def held_size(self, data_size: float) -> float:
        return data_size

    def prepare(self, cache: CacheControl) -> None:
        """Is called once, before any warm-up."""

    def rounds(self, cache: CacheControl) -> Iterator[Pause]:
        """Yields before each round of reading."""
        cache.check()
        yield Pause()

    def finish(self, cache: CacheControl) -> None:
        """Is called after the last round."""
