"""Draws conclusions from evidence. It measures nothing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

from dbthroughput.analysis.explain.evidence import Confirmation, Evidence, Surroundings
from dbthroughput.analysis.explain.explanation import Advice, Ceiling, Explanation, Trial
from dbthroughput.analysis.explain.prefetch_code import prefetch_code
from dbthroughput.analysis.explain.stages import bottleneck_of, is_unsplit, shares_of, verdict_on
from dbthroughput.analysis.explain.supply import supply_of
from dbthroughput.analysis.warnings import with_length_remedy, with_remedy
from dbthroughput.measure.result import Result
from dbthroughput.notice import (
    EARLY_IN_PASS,
    OVERSUBSCRIBED,
    READ_AMPLIFICATION,
    UNEVEN_CACHE,
    Notice,
)
from dbthroughput.system.shell import our_command
from dbthroughput.units import format_bytes

_WORTHWHILE_SPEEDUP = 1.05
_SCATTERED = 0.5
_RAISE_THE_BUDGET = "Raise --budget."
WARMS_ITSELF = Notice(
    UNEVEN_CACHE,
    "Part of the data came from storage, and each experiment leaves more of it cached.",
    "For advice from one state, give --cache cold, warm, or a size such as 10%.",
)


def conclude(
    evidence: Evidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result = without_guesses(evidence.result)
    whole, shares = 1 / result.summary.items_per_second, shares_of(evidence)
    rest = max(0.0, 1 - sum(shares.values()))
    bottleneck = bottleneck_of(shares, rest)
    advice = advice_in(evidence.confirmations, _WORTHWHILE_SPEEDUP, result)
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
        supply=supply_of(evidence, shares["consumer"], advice),
        advice=advice,
        trials=trials_in(evidence.screened, evidence.confirmations, advice),
        untested=tuple(evidence.untested),
        scatter=evidence.surroundings.scatter if evidence.surroundings else None,
        budget=budget,
        seconds=seconds,
        result=result,
        warnings=tuple(_warnings(evidence, result)),
        epoch=epoch_of(result),
        complete=complete,
    )


def without_guesses(result: Result) -> Result:
    """A lone run's remedies are guesses, which the experiments may contradict."""
    warnings = with_remedy(result.warnings, [READ_AMPLIFICATION, OVERSUBSCRIBED], "")
    warnings = with_remedy(warnings, [EARLY_IN_PASS], _RAISE_THE_BUDGET)
    return replace(result, warnings=tuple(with_length_remedy(warnings, _RAISE_THE_BUDGET)))


def epoch_of(result: Result) -> Literal["first", "every"] | None:
    policy = result.workload.cache_policy
    return "first" if policy.is_cold else "every" if policy.holds else None


def ceilings_of(found: Surroundings | None, own: float) -> Iterator[Ceiling]:
    """`own` is the bytes a second of one reader."""
    if found:
        for name, rate in [("raw read", found.raw_read), ("memory copy", found.memory_copy)]:
            if rate:
                yield Ceiling(name, rate, own / rate)


def advice_in(
    confirmations: Mapping[str, Confirmation], least: float, given: Result
) -> tuple[Advice, ...]:
    """The best comes first."""
    advice = (
        Advice(
            change=change,
            speedup=found.ratio,
            low=found.low,
            high=found.high,
            command=found.command,
            workers=found.candidate.workload.workers,
            at_least=found.is_lower_bound,
            code=prefetch_code(given)
            if found.candidate.workload.prefetch > given.workload.prefetch
            else (),
        )
        for change, found in confirmations.items()
        if found.low and found.high and found.low > 1 and found.ratio >= least
    )
    return tuple(sorted(advice, key=lambda each: -each.speedup))


def trials_in(
    screened: Mapping[str, float],
    confirmations: Mapping[str, Confirmation],
    advice: Sequence[Advice],
) -> tuple[Trial, ...]:
    def trial(change: str) -> Trial:
        make = partial(Trial, change=change, screened=screened[change])
        if any(each.change == change for each in advice):
            return make(outcome="confirmed")
        if found := confirmations.get(change):
            return make(outcome="slower" if found.high and found.high < 1 else "within the noise")
        return make(outcome="screened only")

    return tuple(map(trial, sorted(screened, key=lambda change: -screened[change])))


def _warnings(evidence: Evidence, result: Result) -> Iterator[Notice]:
    size, memory = result.database.size_bytes or 0, result.machine.get("memory_bytes") or 0
    if size > memory > 0 and not result.workload.cache_policy.holds:
        yield Notice(
            "larger-than-memory",
            f"The database has {format_bytes(size)} and the memory {format_bytes(memory)}, so a "
            "real job fetches part of it from storage in every pass.",
            f"--cache {max(1, memory // 2 // 10**6)}MB shows that, with half the memory.",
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
    yield from result.warnings
