"""Each shuffled record lies elsewhere, so no read helps the next.

Shuffling blocks of neighbours, or reading in order, is faster. Both change what a model sees.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_options

_WORTH_CHANGING = 0.05


def changes(evidence: Evidence) -> Iterator[Change]:
    if not (evidence.workload.order != "sequential" and evidence.reading_share > _WORTH_CHANGING):
        return
    if evidence.workload.order != "blocks":
        yield with_options(evidence, "order", rank=1, order="blocks")
    label = "--order sequential" + (" --prefetch 0" if evidence.workload.prefetch else "")
    yield Change(label, {"order": "sequential", "block_size": None, "prefetch": 0}, "order", rank=2)
