"""Draws conclusions from evidence. It measures nothing."""

from collections.abc import Iterator
from functools import partial

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import Advice, Ceiling, Explanation, Trial
from dbthroughput.analysis.explain.stages import bottleneck_of, is_unsplit, shares_of, verdict_on
from dbthroughput.analysis.explain.supply import supply_of
from dbthroughput.analysis.warnings import with_coverage_remedy
from dbthroughput.notice import UNEVEN_CACHE, Notice
from dbthroughput.system.shell import our_command
from dbthroughput.units import format_bytes

_WORTHWHILE_SPEEDUP = 1.05
_SCATTERED = 0.5


def conclude(
    evidence: Evidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result = evidence.result
    whole, shares = 1 / result.summary.items_per_second, shares_of(evidence)
    rest = max(0.0, 1 - sum(shares.values()))
    bottleneck = bottleneck_of(shares, rest)
    advice = sorted(_advice(evidence), key=lambda each: -each.speedup)
    return Explanation(
        command=command,
        verdict=verdict_on(evidence, bottleneck, shares, rest),
        bottleneck=bottleneck,
        stages={name: share * whole for name, share in shares.items()},
        remainder=rest * whole,
        seconds_per_item=whole,
        engine_includes_binding=is_unsplit(evidence),
        ceilings=tuple(_ceilings(evidence)),
        supply=supply_of(evidence, shares["consumer"]),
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


def _ceilings(evidence: Evidence) -> Iterator[Ceiling]:
    if found := evidence.surroundings:
        own = evidence.result.summary.bytes_per_second / len(evidence.result.runs[0].readers)
        for name, rate in [("raw read", found.raw_read), ("memory copy", found.memory_copy)]:
            if rate:
                yield Ceiling(name, rate, own / rate)


def _advice(evidence: Evidence) -> Iterator[Advice]:
    for change, found in evidence.confirmations.items():
        if found.low and found.high and found.low > 1 and found.ratio >= _WORTHWHILE_SPEEDUP:
            yield Advice(
                change=change,
                speedup=found.ratio,
                low=found.low,
                high=found.high,
                command=found.command,
                workers=found.candidate.workload.workers,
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
            f"The database has {format_bytes(size)} and the memory {format_bytes(memory)}, so a "
            "real job fetches part of it from storage in every pass.",
            "--cache cold shows that.",
        )
    scatter = evidence.surroundings.scatter if evidence.surroundings else None
    if scatter and scatter > _SCATTERED:
        database = result.database
        copying = our_command("convert", [database.path, "NEW"], ["--to-type", database.type])
        yield Notice(
            "scattered",
            f"Key order is far from disk order: {scatter:.0%} of the steps between keys "
            "jump, so even a sequential read from storage is a random one.",
            f"A copy is in order: {copying}",
        )
    if evidence.warms_itself:
        yield Notice(
            UNEVEN_CACHE,
            "Part of the data came from storage, and each experiment leaves more of it cached.",
            "For advice from one state, give --cache cold, or --cache warm if it fits in memory.",
        )
    yield from with_coverage_remedy(result.warnings, "Raise --budget.")
