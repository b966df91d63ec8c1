"""Passing a DataLoader's batches between processes costs more than its workers save.

Loading in the main process is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_workers

_NOTABLE_SHARE = 0.25


def applies(evidence: Evidence) -> bool:
    return evidence.shares.get("handoff", 0) > _NOTABLE_SHARE


def changes(evidence: Evidence) -> Iterator[Change]:
    yield with_workers(evidence, 0)
