"""The binding makes Python objects of each record, which outweighs reading a small one.

The native engine shows what compiled code would get.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.backends.format import NativeReading
from dbthroughput.experiments.causes import with_options


def applies(evidence: Evidence) -> bool:
    is_bare = evidence.workload.engine == "python" and not evidence.workload.has_pipeline
    return is_bare and isinstance(evidence.format, NativeReading)


def changes(evidence: Evidence) -> Iterator[Change]:
    yield with_options(evidence, "engine", engine="native")
