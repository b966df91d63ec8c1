"""An object store answers each request late, and so is fast only for many or large ones at once.

More requests in flight are tried, and for a scan other sizes of a request.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_options

_IN_A_SHUFFLE, _IN_A_SCAN = (16, 64, 256), (4, 16)
_REQUEST_SIZES = (1 << 20, 32 << 20)


def changes(evidence: Evidence) -> Iterator[Change]:
    if not (evidence.result.summary.remote and evidence.workload.read == "records"):
        return
    workload = evidence.workload
    counts = _IN_A_SHUFFLE if workload.shuffles_records else _IN_A_SCAN
    for count in (count for count in counts if count > workload.prefetch):
        yield with_options(evidence, "prefetch", rank=-1, prefetch=count)
    in_flight = max(workload.prefetch, _IN_A_SCAN[0])
    has_requests_to_size = evidence.result.database.type not in ("files", "zarr")
    for size in _REQUEST_SIZES if has_requests_to_size and not workload.shuffles_records else ():
        if size != workload.request_size:
            yield with_options(evidence, "prefetch", rank=-1, prefetch=in_flight, request_size=size)
