"""There are more workers than cores, so they take turns and crowd each other's caches.

One for each core is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence, workers_of
from dbthroughput.experiments.causes import with_workers


def applies(evidence: Evidence) -> bool:
    return workers_of(evidence.result) > evidence.fitting_workers()


def changes(evidence: Evidence) -> Iterator[Change]:
    yield with_workers(evidence, evidence.fitting_workers())
