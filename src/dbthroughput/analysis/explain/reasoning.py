"""Draws conclusions from evidence. It measures nothing."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explain.evidence import Evidence, Surroundings
from dbthroughput.analysis.explain.explanation import Advice, Ceiling, Explanation, Trial
from dbthroughput.analysis.explain.stages import bottleneck_of, is_unsplit, shares_of, verdict_on
from dbthroughput.analysis.explain.supply import supply_of
from dbthroughput.analysis.warnings import with_length_remedy
from dbthroughput.notice import UNEVEN_CACHE, Notice
from dbthroughput.system.shell import our_command
from dbthroughput.units import format_bytes

_WORTHWHILE_SPEEDUP = 1.05
_SCATTERED = 0.5
WARMS_ITSELF = Notice(
    UNEVEN_CACHE,
    "Part of the data came from storage, and each experiment leaves more of it cached.",
    "For advice from one state, give --cache cold, or --cache warm if it fits in memory.",
)


def conclude(
    evidence: Evidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result = evidence.result
    whole, shares = 1 / result.summary.items_per_second, shares_of(evidence)
    rest = max(0.0, 1 - sum(shares.values()))
    bottleneck = bottleneck_of(shares, rest)
    advice = advice_in(evidence.confirmations, _WORTHWHILE_SPEEDUP)
    own_bytes = (result.summary.bytes_per_second or 0) / len(result.runs[0].readers)
    return Explanation(
        command=command,
        verdict=verdict_on(evidence, bottleneck, shares, rest),
        bottleneck=bottleneck,
        stages={name: share * whole for name, share in shares.items()},
        remainder=rest * whole,
        seconds_per_item=whole,
        engine_includes_binding=is_unsplit(evidence),
        ceilings=tuple(ceilings_of(evidence.surroundings, own_bytes)),
        supply=supply_of(evidence, shares["consumer"]),
        advice=advice,
        trials=trials_in(evidence.screened, evidence.confirmations, advice),
        untested=tuple(evidence.untested),
        scatter=evidence.surroundings.scatter if evidence.surroundings else None,
        budget=budget,
        seconds=seconds,
        result=result,
        warnings=tuple(_warnings(evidence)),
        complete=complete,
    )


def ceilings_of(found: Surroundings | None, own: float) -> Iterator[Ceiling]:
    """`own` is the bytes a second of one reader."""
    if found:
        for name, rate in [("raw read", found.raw_read), ("memory copy", found.memory_copy)]:
            if rate:
                yield Ceiling(name, rate, own / rate)


def advice_in(confirmations: Mapping[str, Comparison], least: float) -> tuple[Advice, ...]:
    """The best comes first."""
    advice = (
        Advice(
            change=change,
            speedup=found.ratio,
            low=found.low,
            high=found.high,
            command=found.command,
            workers=found.candidate.workload.workers,
        )
        for change, found in confirmations.items()
        if found.low and found.high and found.low > 1 and found.ratio >= least
    )
    return tuple(sorted(advice, key=lambda each: -each.speedup))


def trials_in(
    screened: Mapping[str, float], confirmations: Mapping[str, Comparison], advice: Sequence[Advice]
) -> tuple[Trial, ...]:
    def trial(change: str) -> Trial:
        make = partial(Trial, change=change, screened=screened[change])
        if any(each.change == change for each in advice):
            return make(outcome="confirmed")
        if found := confirmations.get(change):
            return make(outcome="slower" if found.high and found.high < 1 else "within the noise")
        return make(outcome="screened only")

    return tuple(map(trial, sorted(screened, key=lambda change: -screened[change])))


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
        yield WARMS_ITSELF
    yield from with_length_remedy(result.warnings, "Raise --budget.")
