"""A DataLoader's workers stop when their queue is full, so one slow batch starves the loop.

A queue twice as deep is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_data_loader


def applies(evidence: Evidence) -> bool:
    return bool(evidence.result.data_loader and evidence.result.data_loader.prefetch_factor)


def changes(evidence: Evidence) -> Iterator[Change]:
    depth = evidence.result.data_loader and evidence.result.data_loader.prefetch_factor
    deeper = min(2 * (depth or 1), 1024)
    yield with_data_loader(evidence, "prefetch_factor", rank=1, prefetch_factor=deeper)
