"""The kernel spends its time on filling the page cache with data that will not stay there.

Direct reads go round it. They never fill the cache, so they are tried only where the data does not
fit in memory: under a held cache, or cold and far larger than memory.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.backends.format import Capability
from dbthroughput.experiments.causes import with_options
from dbthroughput.experiments.causes.serial_reads import code_for

_FAR_LARGER = 4  # then a later epoch finds under 4% of its records cached


def changes(evidence: Evidence) -> Iterator[Change]:
    workload, result = evidence.workload, evidence.result
    is_open_to_it = workload.shuffles_records and workload.read == "records" and not workload.direct
    is_too_large = (result.database.size_bytes or 0) > _FAR_LARGER * result.machine["memory_bytes"]
    never_fits = workload.cache_policy.holds or (workload.cache_policy.is_cold and is_too_large)
    can = Capability.DIRECT in evidence.capabilities
    if is_open_to_it and can and never_fits and evidence.storage_matters:
        change = with_options(evidence, "direct", rank=-1, direct=True)
        yield change._replace(code=code_for(evidence.result, direct=True))
