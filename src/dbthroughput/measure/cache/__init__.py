"""The cache policies, by the names that `--cache` takes."""

from collections.abc import Iterator
from itertools import count

from dbthroughput.measure.cache.policy import CacheControl, CachePolicy


class Warm(CachePolicy):
    loads = True

    def prepare(self, cache: CacheControl) -> None:
        cache.load()


class Cold(CachePolicy):
    evicts = True

    def rounds(self, cache: CacheControl) -> Iterator[int | None]:
        for number in count(1):
            cache.evict()
            cache.check()
            yield number
            # Where eviction does nothing, as on tmpfs, pausing for each pass could take hours.
            if cache.read_only_memory():
                break
        yield None


POLICIES = {"as-is": CachePolicy(), "warm": Warm(), "cold": Cold()}
