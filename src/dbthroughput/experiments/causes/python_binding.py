"""The binding makes Python objects of each record, which outweighs reading a small one.

The native engine shows what compiled code would get.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.backends.format import NativeReading
from dbthroughput.experiments.causes import with_options


def changes(evidence: Evidence) -> Iterator[Change]:
    is_bare = evidence.workload.engine == "python" and not evidence.workload.has_pipeline
    if is_bare and isinstance(evidence.format, NativeReading):
        yield with_options(evidence, "engine", engine="native")
