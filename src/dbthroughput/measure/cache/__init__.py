"""The cache policies, by the names that `--cache` takes."""

import math
from collections.abc import Iterator
from itertools import count

from dbthroughput.measure.cache.held import Held
from dbthroughput.measure.cache.policy import CacheControl, CachePolicy, Pause
from dbthroughput.units import parse_share, parse_size


class Warm(CachePolicy):
    loads = True

    def prepare(self, cache: CacheControl) -> None:
        cache.load()


class Cold(CachePolicy):
    evicts = True

    def rounds(self, cache: CacheControl) -> Iterator[Pause]:
        for number in count(1):
            cache.evict()
            cache.check()
            yield Pause(after_pass=number)
            # Where eviction does nothing, as on tmpfs, pausing for each pass could take hours.
            if cache.read_only_memory():
                break
        yield Pause()


POLICIES = {"as-is": CachePolicy(), "warm": Warm(), "cold": Cold()}


def policy_called(name: str, has_popular_records: bool = False) -> CachePolicy:
    if name in POLICIES:
        return POLICIES[name]
    if name.endswith("%"):
        return Held(parse_share(name), math.inf, has_popular_records)
    return Held(1, parse_size(name), has_popular_records)
