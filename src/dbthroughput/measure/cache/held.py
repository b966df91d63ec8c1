"""A cache of a fixed size, as a dataset that is larger than memory has in every epoch."""

import math
from collections.abc import Iterator

from dbthroughput.measure.cache.policy import CacheControl, CachePolicy, Pause

_SWING = 0.25  # of the size: what may come in between two trims
_LEAST_SWING_BYTES = 4e6
_FASTEST_STORAGE = 4e9  # bytes a second
_SHORTEST_ROUND, _LONGEST_ROUND, _MOST_LENGTHENING = 0.001, 10.0, 2
_TURNOVERS, _LONGEST_LEARNING = 3, 60.0


class Held(CachePolicy):
    """Reading pauses whenever the cache has grown a little, so that it swings around its size."""

    evicts = holds = True

    def __init__(
        self, share: float = 1, most_bytes: float = math.inf, has_popular_records: bool = False
    ) -> None:
        self._share, self._most_bytes = share, most_bytes
        self._has_popular_records = has_popular_records

    def held_size(self, data_size: float) -> float:
        return min(self._share * data_size, self._most_bytes)

    def rounds(self, cache: CacheControl) -> Iterator[Pause]:
        cache.evict()
        size = self.held_size(data_size := cache.data_size())
        swing = min(max(_SWING * size, _LEAST_SWING_BYTES), (data_size - size) / 2)
        cache.fill(floor := max(0, size - swing / 2))
        seconds = swing / _FASTEST_STORAGE
        # A job's cache has learnt which records are popular, and ours must do so by reading.
        to_fetch, to_read = _TURNOVERS * size * self._has_popular_records, _LONGEST_LEARNING
        is_timing = False
        while swing:
            seconds = max(seconds, _SHORTEST_ROUND)
            if to_fetch > 0 and to_read > 0:
                cache.read_untimed(seconds)
            else:
                if not is_timing:
                    cache.check()
                is_timing = True
                yield Pause(after_seconds=seconds)
            grown = cache.trim(floor)
            to_fetch, to_read = (to_fetch - grown if grown > 0 else 0), to_read - seconds
            seconds = min(seconds * min(_MOST_LENGTHENING, swing / max(grown, 1)), _LONGEST_ROUND)
            # A round cannot end inside a batch, so even the shortest may bring in more.
            floor = max(0, size - max(swing, grown if seconds < _SHORTEST_ROUND else 0) / 2)
        cache.check()
        yield Pause()

    def finish(self, cache: CacheControl) -> None:
        cache.trim(cache.data_size())
