"""Whether a run's rate would last for a whole pass."""

import math

from dbthroughput.measure.result import Result
from dbthroughput.measure.statistics import came_from_memory
from dbthroughput.notice import EARLY_IN_PASS, SLOW_START

_MISLEADING = {EARLY_IN_PASS, SLOW_START, "rate-dropped", "profiled", "checksum"}


def trusted_epoch_seconds(result: Result) -> float | None:
    total, policy = result.summary, result.workload.cache_policy
    if not result.complete or any(each.code in _MISLEADING for each in result.warnings):
        return None
    if policy.holds or (policy.is_cold and total.wraps) or result.workload.passes == 1:
        return total.epoch_seconds
    # A cache that is filling speeds a pass up, and the cached part may end before the pass does.
    fits = result.database.size_bytes < result.machine.get("memory_bytes", math.inf)
    is_all_cached = total.wraps or (fits and (total.cached_fraction or 0) > 0.9)
    return total.epoch_seconds if came_from_memory(total) and is_all_cached else None
