"""A cache of a fixed size, as a dataset that is larger than memory has in every epoch."""

import math
from collections.abc import Iterator

from dbthroughput.measure.cache.policy import CacheControl, CachePolicy, Pause

_SWING = 0.25  # of the size: what may come in between two trims
_LEAST_SWING_BYTES = 4e6
_FASTEST_STORAGE = 4e9  # bytes a second
_SHORTEST_ROUND, _LONGEST_ROUND, _MOST_LENGTHENING = 0.001, 10.0, 2


class Held(CachePolicy):
    """Reading pauses whenever the cache has grown a little, so that it swings around its size."""

    evicts = holds = True

    def __init__(self, share: float = 1, most_bytes: float = math.inf) -> None:
        self._share, self._most_bytes = share, most_bytes

    def held_size(self, data_size: float) -> float:
        return min(self._share * data_size, self._most_bytes)

    def rounds(self, cache: CacheControl) -> Iterator[Pause]:
        cache.evict()
        size = self.held_size(data_size := cache.data_size())
        swing = min(max(_SWING * size, _LEAST_SWING_BYTES), (data_size - size) / 2)
        cache.fill(floor := max(0, size - swing / 2))
        cache.check()
        seconds = swing / _FASTEST_STORAGE
        while swing:
            yield Pause(after_seconds=(seconds := max(seconds, _SHORTEST_ROUND)))
            grown = cache.trim(floor)
            seconds = min(seconds * min(_MOST_LENGTHENING, swing / max(grown, 1)), _LONGEST_ROUND)
            # A round cannot end inside a batch, so even the shortest may bring in more.
            floor = max(0, size - max(swing, grown if seconds < _SHORTEST_ROUND else 0) / 2)
        yield Pause()

    def finish(self, cache: CacheControl) -> None:
        cache.trim(cache.data_size())
