"""Threads wait for each other, on a shared cursor's lock or on the GIL.

A cursor for each, or processes in place of threads, lets them work at once.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import WORKERS, with_options
from dbthroughput.measure.workload import MAX_WORKERS


def changes(evidence: Evidence) -> Iterator[Change]:
    workload = evidence.workload
    if workload.shared_cursor:
        yield Change("without --shared-cursor", {"shared_cursor": False}, "shared_cursor")
    if workload.threads > 1 and (readers := workload.workers * workload.threads) <= MAX_WORKERS:
        yield with_options(evidence, WORKERS, workers=readers, threads=1)
