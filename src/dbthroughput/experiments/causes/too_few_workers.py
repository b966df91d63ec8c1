"""Cores stand idle, or the workers wait for storage.

More workers are tried, up to one for each core, or four where they wait.
"""

import math
from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_workers


def applies(evidence: Evidence) -> bool:
    has_workers = evidence.workload.subject.is_ours or evidence.result.data_loader
    return bool(has_workers and evidence.more_workers())


def changes(evidence: Evidence) -> Iterator[Change]:
    more, needed = evidence.more_workers(), evidence.demand.rate if evidence.demand else math.inf
    enough = [count for count in more if evidence.data_rates.get(count, 0) >= needed]
    for count in dict.fromkeys([more[0], *enough[:1], more[-1]]):
        yield with_workers(evidence, count)
