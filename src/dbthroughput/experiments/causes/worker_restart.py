"""A DataLoader starts its workers again for each epoch, which weighs where epochs are short.

Workers that persist start once.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence, workers_of
from dbthroughput.experiments.causes import with_data_loader


def applies(evidence: Evidence) -> bool:
    return evidence.restarts_workers and workers_of(evidence.result) > 0


def changes(evidence: Evidence) -> Iterator[Change]:
    yield with_data_loader(evidence, "persistent_workers", persistent_workers=True)
