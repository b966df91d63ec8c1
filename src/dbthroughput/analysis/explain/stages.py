"""Divides a workload's time among the stages, and names the one that stands out."""

from collections.abc import Mapping

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import STAGES
from dbthroughput.measure.result import came_from_memory

# A stage stands out if it has this share of the time, and this many times the next one's.
_DOMINANT_SHARE, _DOMINANT_LEAD = 0.4, 1.25
# Between other work, reading runs on cold CPU caches. Beyond this factor it is waiting.
_COLD_CPU_FACTOR = 2
_DATABASE = ("storage", "engine", "binding")
_OTHER_WORK = {"decode": "decoding", "consumer": "the consumer"}
_WAITING = "the remainder"
_CULPRITS = {
    "storage": "Storage is the bottleneck: fetching from the device takes {}.",
    "engine": "The database engine is the bottleneck: its own CPU work takes {}.",
    "binding": "The Python binding is the bottleneck, not the database: it takes {}.",
    "decode": "The database is not your bottleneck: decoding takes {}.",
    "consumer": "The database is not your bottleneck: the consumer takes {}.",
}


def shares_of(evidence: Evidence) -> dict[str, float]:
    """Divides the readers' time. Other runs only split the reading of the run as given."""
    workload, total, cached = (
        evidence.result.workload,
        evidence.result.summary,
        evidence.cached_read,
    )
    stages = evidence.stages
    bare = cached[workload.engine] * total.items if workload.engine in cached else None
    if not evidence.from_memory:
        # The kernel's CPU time for fetching counts as storage: a cached read does not pay it.
        working = min(stages.read, total.cpu_seconds if bare is None else bare)
    elif not workload.has_pipeline:
        working = min(stages.read, total.cpu_seconds)
    else:
        working = stages.read if bare is None else min(stages.read, _COLD_CPU_FACTOR * bare)
    engine = working
    if workload.engine == "python" and not is_unsplit(evidence):
        engine *= min(1, cached["native"] / cached["python"])
    storage = 0 if evidence.from_memory else stages.read - working
    seconds = [storage, engine, working - engine, stages.decode + stages.reorder, stages.consumer]
    return {name: part / stages.total for name, part in zip(STAGES, seconds, strict=True)}


def is_unsplit(evidence: Evidence) -> bool:
    return evidence.result.workload.engine == "python" and len(evidence.cached_read) < 2


def bottleneck_of(shares: Mapping[str, float], rest: float) -> str | None:
    largest = max(shares, key=lambda name: shares[name])
    rival = max(rest, *(share for name, share in shares.items() if name != largest))
    return largest if shares[largest] >= max(_DOMINANT_SHARE, _DOMINANT_LEAD * rival) else None


def verdict_on(
    evidence: Evidence, bottleneck: str | None, shares: Mapping[str, float], rest: float
) -> str:
    if bottleneck == "engine" and is_unsplit(evidence):
        return (
            "Reading is the bottleneck: the engine and its binding together take "
            f"{shares['engine']:.0%} of the time."
        )
    if bottleneck == "storage" and came_from_memory(evidence.result.summary) is None:
        return (
            "Storage is the bottleneck, as far as can be seen: waiting for a source that we cannot "
            f"observe, such as a server, takes {shares['storage']:.0%} of the time."
        )
    reading = sum(shares[name] for name in _DATABASE)
    if bottleneck in _OTHER_WORK and reading >= shares[bottleneck]:
        return (
            f"The largest stage is {_OTHER_WORK[bottleneck]}, with {shares[bottleneck]:.0%} of the "
            f"time, but the stages of reading together take {reading:.0%}."
        )
    if bottleneck:
        return _CULPRITS[bottleneck].format(f"{shares[bottleneck]:.0%} of the time")
    parts = {**shares, _WAITING: rest}
    first, second, *_ = sorted(parts, key=lambda name: -parts[name])
    largest = f"{first} takes {parts[first]:.0%} of the time, and {second} {parts[second]:.0%}"
    if _WAITING in (first, second):
        largest += "; the remainder is waiting for a free CPU, a lock, the GIL or a server"
    if reading + rest < 0.25:
        return f"The database is not your bottleneck: {largest}."
    return f"No stage stands out: {largest}."
