"""Each block or value is checked as it is read.

Leaving that out is faster, but lets damage go unseen.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.experiments.causes import with_backend_option


def changes(evidence: Evidence) -> Iterator[Change]:
    if evidence.workload.verify_checksums:
        is_default = evidence.format and evidence.format.options["verify_checksums"].default == "on"
        label = "--option verify_checksums=off" if is_default else "without --verify-checksums"
        yield with_backend_option(evidence, label, "verify_checksums", "off")
