"""Cores stand idle, or the workers wait for storage.

More workers are tried, up to one for each core, or four where they wait.
"""

import math
from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import WORKERS, with_options


def changes(evidence: Evidence) -> Iterator[Change]:
    more, needed = evidence.more_workers(), evidence.demand.rate if evidence.demand else math.inf
    enough = [count for count in more if evidence.data_rates.get(count, 0) >= needed]
    for count in dict.fromkeys([*more[:1], *enough[:1], *more[-1:]]):
        yield with_options(evidence, WORKERS, workers=count)
