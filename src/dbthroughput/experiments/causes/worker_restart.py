"""A DataLoader starts its workers again for each epoch, which weighs where epochs are short.

Workers that persist start once.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence, workers_of
from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.experiments.causes import with_data_loader
from dbthroughput.units import format_seconds


def applies(evidence: Evidence) -> bool:
    return evidence.restarts_workers and workers_of(evidence.result) > 0


def changes(evidence: Evidence) -> Iterator[Change]:
    yield with_data_loader(evidence, "persistent_workers", persistent_workers=True)


def find(symptoms: Symptoms) -> Finding | None:
    if not symptoms.restart_share:
        return None
    what = (
        f"starts its workers again for each epoch of {format_seconds(symptoms.pass_seconds or 0)}, "
        f"whose first batch takes {format_seconds(symptoms.start_seconds)}"
    )
    arguments = (("persistent_workers", "True"),)
    fix = Fix("Keep the workers between epochs.", arguments=arguments, tuning="worker-restart")
    return Finding(what, symptoms.place, symptoms.restart_share, fix)
