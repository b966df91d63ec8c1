"""Draws conclusions from evidence. It measures nothing."""

from collections.abc import Iterator, Mapping
from functools import partial

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import (
    STAGES,
    Advice,
    Ceiling,
    Explanation,
    Scaling,
    Supply,
    Trial,
)
from dbthroughput.analysis.warnings import READ_FOR_LONGER
from dbthroughput.notice import Notice
from dbthroughput.system.shell import as_argument, shell_command
from dbthroughput.units import format_bytes, format_rate

# A stage stands out if it has this share of the time, and this many times the next one's.
_DOMINANT_SHARE, _DOMINANT_LEAD = 0.4, 1.25
# Between other work, reading runs on cold CPU caches. Beyond this factor it is waiting.
_COLD_CPU_FACTOR = 2
_WORTHWHILE_SPEEDUP = 1.05
_SCATTERED = 0.5
_DATABASE = ("storage", "engine", "binding")
_CULPRITS = {
    "storage": "Storage is the bottleneck: fetching from the device takes {}.",
    "engine": "The database engine is the bottleneck: its own CPU work takes {}.",
    "binding": "The Python binding is the bottleneck, not the database: it takes {}.",
    "decode": "The database is not your bottleneck: decoding takes {}.",
    "consumer": "The database is not your bottleneck: the consumer takes {}.",
}


def conclude(
    evidence: Evidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result = evidence.result
    whole, shares = 1 / result.summary.items_per_second, _shares(evidence)
    rest = max(0.0, 1 - sum(shares.values()))
    bottleneck = _bottleneck(shares, rest)
    advice = sorted(_advice(evidence), key=lambda each: -each.speedup)
    return Explanation(
        command=command,
        verdict=_verdict(evidence, bottleneck, shares, rest),
        bottleneck=bottleneck,
        stages={name: share * whole for name, share in shares.items()},
        remainder=rest * whole,
        seconds_per_item=whole,
        engine_includes_binding=_is_unsplit(evidence),
        ceilings=tuple(_ceilings(evidence)),
        supply=_supply(evidence, shares["consumer"]),
        advice=tuple(advice),
        trials=tuple(_trials(evidence, {each.change for each in advice})),
        untested=tuple(evidence.untested),
        scatter=evidence.surroundings.scatter if evidence.surroundings else None,
        budget=budget,
        seconds=seconds,
        result=result,
        warnings=tuple(_warnings(evidence)),
        complete=complete,
    )


def _shares(evidence: Evidence) -> dict[str, float]:
    """Of the readers' time. Other runs only divide up the reading in the run as given."""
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
    if workload.engine == "python" and not _is_unsplit(evidence):
        engine *= min(1, cached["native"] / cached["python"])
    storage = 0 if evidence.from_memory else stages.read - working
    seconds = [storage, engine, working - engine, stages.decode + stages.reorder, stages.consumer]
    return {name: part / stages.total for name, part in zip(STAGES, seconds, strict=True)}


def _is_unsplit(evidence: Evidence) -> bool:
    return evidence.result.workload.engine == "python" and len(evidence.cached_read) < 2


def _bottleneck(shares: Mapping[str, float], rest: float) -> str | None:
    largest = max(shares, key=lambda name: shares[name])
    rival = max(rest, *(share for name, share in shares.items() if name != largest))
    return largest if shares[largest] >= max(_DOMINANT_SHARE, _DOMINANT_LEAD * rival) else None


def _verdict(
    evidence: Evidence, bottleneck: str | None, shares: Mapping[str, float], rest: float
) -> str:
    if bottleneck == "engine" and _is_unsplit(evidence):
        return (
            "Reading is the bottleneck: the engine and its binding together take "
            f"{shares['engine']:.0%} of the time."
        )
    if bottleneck:
        return _CULPRITS[bottleneck].format(f"{shares[bottleneck]:.0%} of the time")
    if rest >= max(shares.values()):
        return (
            f"No stage stands out: {rest:.0%} of the time goes to waiting, and not for a device; "
            "that can be for a free CPU, a lock, the GIL or a server."
        )
    reading = sum(shares[name] for name in _DATABASE)
    if reading + rest < 0.25:
        return (
            f"The database is not your bottleneck: reading takes {reading:.0%} of the time, and "
            "decoding and the consumer share the rest."
        )
    first, second, *_ = sorted(shares, key=lambda name: -shares[name])
    return (
        f"No stage stands out: {first} takes {shares[first]:.0%} of the time, and {second} "
        f"{shares[second]:.0%}."
    )


def _ceilings(evidence: Evidence) -> Iterator[Ceiling]:
    if found := evidence.surroundings:
        own = evidence.result.summary.bytes_per_second / len(evidence.result.runs[0].readers)
        for name, rate in [("raw read", found.raw_read), ("memory copy", found.memory_copy)]:
            if rate:
                yield Ceiling(name, rate, own / rate)


def _supply(evidence: Evidence, consumer_share: float) -> Supply | None:
    if (needed := evidence.needed_rate) is None:
        return None
    workers = evidence.result.workload.workers
    implied = evidence.result.summary.items_per_second / max(1 - consumer_share, 1e-9)
    rates = {workers: implied} | evidence.data_rates
    rate = rates[workers]
    enough = min((count for count, each in rates.items() if each >= needed), default=None)
    demand = f"the {format_rate(needed)} " + (
        "asked for" if evidence.min_rate else "that the consumer takes"
    )
    verdict = (
        f"it delivers {format_rate(rate)} items/s, {format_rate(rate / needed)} times {demand}"
    )
    if rate >= needed:
        verdict = f"The data side keeps up: {verdict}."
    else:
        best = max(rates, key=lambda count: rates[count])
        if enough:
            remedy = f"{enough} workers would, at {format_rate(rates[enough])}"
        elif len(rates) > 1:
            remedy = (
                f"nor do up to {max(rates)} workers, which reach {format_rate(rates[best])} at best"
            )
        else:
            remedy = "more workers were not measured"
        verdict = f"The data side does not keep up: {verdict}; {remedy}."
    return Supply(
        needed=needed,
        needed_by="min-rate" if evidence.min_rate else "consumer",
        items_per_second=rate,
        keeps_up=rate >= needed,
        workers_needed=enough,
        scaling=tuple(Scaling(*entry) for entry in sorted(rates.items())),
        verdict=verdict,
    )


def _advice(evidence: Evidence) -> Iterator[Advice]:
    for change, found in evidence.confirmations.items():
        if found.low and found.high and found.low > 1 and found.ratio >= _WORTHWHILE_SPEEDUP:
            yield Advice(
                change=change,
                speedup=found.ratio,
                low=found.low,
                high=found.high,
                command=found.command,
            )


def _trials(evidence: Evidence, advised: set[str]) -> Iterator[Trial]:
    for change, screened in sorted(evidence.screened.items(), key=lambda entry: -entry[1]):
        trial = partial(Trial, change=change, screened=screened)
        if change in advised:
            yield trial(outcome="confirmed")
        elif found := evidence.confirmations.get(change):
            yield trial(outcome="slower" if found.high and found.high < 1 else "within the noise")
        else:
            yield trial(outcome="screened only")


def _warnings(evidence: Evidence) -> Iterator[Notice]:
    result = evidence.result
    size, memory = result.database.size_bytes, result.machine.get("memory_bytes") or 0
    if size > memory > 0:
        yield Notice(
            "larger-than-memory",
            f"The database has {format_bytes(size)} and the machine {format_bytes(memory)}, so a "
            "real job fetches part of it from storage in every pass. --cache cold shows that.",
        )
    scatter = evidence.surroundings.scatter if evidence.surroundings else None
    if scatter and scatter > _SCATTERED:
        words = [as_argument(result.database.path), "NEW", "--to-type", result.database.type]
        yield Notice(
            "scattered",
            f"Key order is far from disk order: {scatter:.0%} of the steps between keys "
            "jump, so even a sequential read from storage is a random one. A copy is in order: "
            f"{shell_command(['dbthroughput', 'convert', *words])}",
        )
    if evidence.warms_itself:
        yield Notice(
            "uneven-cache",
            "Part of the data came from storage, and each experiment leaves more of it cached. For "
            "advice from one state, give --cache cold, or --cache warm if it fits in memory.",
        )
    for notice in result.warnings:
        yield Notice(notice.code, notice.message.replace(READ_FOR_LONGER, "Raise --budget."))
