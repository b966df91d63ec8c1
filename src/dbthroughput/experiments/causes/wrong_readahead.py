"""Readahead fetches pages that a shuffled read never uses, and without it a scan waits for each.

Its other setting is tried.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_backend_option


def changes(evidence: Evidence) -> Iterator[Change]:
    uses_the_cache = not (evidence.workload.direct or evidence.result.summary.remote)
    if evidence.workload.readahead and uses_the_cache and evidence.storage_matters:
        other = "off" if evidence.workload.readahead == "on" else "on"
        yield with_backend_option(evidence, f"--readahead {other}", "readahead", other)
