"""There are more workers than cores, so they take turns and crowd each other's caches.

One for each core is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import WORKERS, with_options


def changes(evidence: Evidence) -> Iterator[Change]:
    if evidence.workload.workers > evidence.fitting_workers():
        yield with_options(evidence, WORKERS, workers=evidence.fitting_workers())
