"""Asks each cause what it makes of a loader's symptoms, and ranks the answers."""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from dbthroughput.system import machine
from dbthroughput.training.causes import tiers
from dbthroughput.training.hotspots import hotspot_of
from dbthroughput.training.profile import Profile
from dbthroughput.training.symptoms import UNKNOWN, Finding, Fix, Symptoms, largest, share_of
from dbthroughput.training.thresholds import MOST, NOTABLE_SHARE, SOME, STARVED


def symptoms_of(profile: Profile, **facts: Any) -> Symptoms:
    """Joins a loader's profile with the `facts` of its job, and those of this machine."""
    return Symptoms(
        profile=profile,
        spans=profile.spans(),
        cpus=sorted(os.sched_getaffinity(0)),
        machine_cpus=os.cpu_count() or 1,
        cpu_quota=machine.cpu_limit(),
        free_memory=machine.free_memory_bytes(),
        **facts,
    )


def findings_of(symptoms: Symptoms) -> list[Finding]:
    """Returns the causes that cost enough to matter, or that do other harm, in their rank."""
    if not symptoms.profile.total("fetches"):
        return []
    found: list[Finding] = []
    for tier in tiers():
        own = [
            x._replace(cause=code) for code, cause in tier.items() if (x := cause.find(symptoms))
        ]
        found += [each for each in own if _is_notable(each, symptoms)]
        claimed = {span for each in found if not each.is_vague for span in each.spans}
        symptoms = replace(symptoms, spans=[x for x in symptoms.spans if x not in claimed])
    claimed = {span for each in found for span in each.spans}
    unknown = _unknown(replace(symptoms, spans=[x for x in symptoms.spans if x not in claimed]))
    known = max((each.share or 0 for each in found if each.spans), default=0)
    is_large = unknown and _is_notable(unknown, symptoms) and 2 * (unknown.share or 0) > known
    return _ranked([*found, unknown] if unknown and is_large else found)


def _is_notable(finding: Finding, symptoms: Symptoms) -> bool:
    is_costly = symptoms.waiting >= STARVED and (finding.share or 0) >= NOTABLE_SHARE
    return finding.share is None or (is_costly and finding.fix.trial not in symptoms.useless)


def _unknown(symptoms: Symptoms) -> Finding | None:
    if not (spans := largest(symptoms.spans, symptoms.row_of)):
        return None
    hotspot = hotspot_of(symptoms, spans)
    doing = f"waits ({hotspot.waits_for})" if hotspot.waits_for else "works"
    fix = Fix("We know no fix for it. Make that line cheaper, or do its work once, ahead.")
    finding = symptoms.finding(f"{doing} in {hotspot.name}", spans, fix)
    return finding._replace(cause=UNKNOWN, is_vague=True)


def _ranked(findings: Sequence[Finding]) -> list[Finding]:
    """Puts a wrong result first, and then the lines at fault, the most costly first.

    What ails the loader as a whole, or may do harm later, comes before a line of which we know
    little. What would help any slow loader comes last, unless it saves about as much.
    """
    harms = [each for each in findings if each.share is None]
    costly = sorted((x for x in findings if x.share), key=lambda each: -(each.share or 0))
    lines, general = ([x for x in costly if x.is_general == kind] for kind in (False, True))
    most = max((each.share or 0 for each in lines), default=0)
    lines = [each for each in lines if (each.share or 0) >= SOME * most]
    exact = {span for each in lines if not each.is_vague for span in each.spans}
    # Where a more exact cause accounts for most of the same time, a vague one follows it.
    lines.sort(key=lambda x: x.is_vague and 2 * share_of(exact & {*x.spans}) > share_of(x.spans))
    split = next((at for at, each in enumerate(lines) if each.is_vague), len(lines))
    whole = [each for each in lines[split:] if not each.spans]  # of the loader as a whole
    whole += (x for x in general if not split and (x.share or 0) > MOST * most)
    wrong = [each for each in harms if each.is_wrong_result]
    ranked = [*wrong, *lines[:split], *whole, *harms, *lines[split:], *general]
    return list({each.cause: each for each in ranked}.values())
