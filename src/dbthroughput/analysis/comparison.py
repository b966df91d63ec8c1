"""Whether a candidate is slower than a baseline, judged from their results."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from dbthroughput.analysis import estimates
from dbthroughput.analysis.estimates import Estimate
from dbthroughput.analysis.verdicts import why_incomparable
from dbthroughput.analysis.warnings import (
    cache_history,
    left_as_is,
    merged_warnings,
    recorded_apart,
    same_code,
    uneven_blocks,
    uneven_cache,
)
from dbthroughput.document import SOME, Document, Positive
from dbthroughput.errors import UsageError
from dbthroughput.measure.result import Result, Run
from dbthroughput.measure.workload import INCIDENTAL, MAX_RUNS, OPTIONS, Workload, flag_of
from dbthroughput.notices import Notice
from dbthroughput.units import format_bytes, parse_share, spell_share

FEWEST_PAIRS, FEWEST_RUNS = 6, 5
DEFAULT_TOLERANCE = 0.05

Method = Literal["turns", "alternating", "unpaired"]
Verdict = Literal["pass", "regression", "inconclusive"]


class Difference(Struct, frozen=True):
    part: str  # workload, database, code or machine
    name: str
    baseline: str
    candidate: str


def differences(baseline: Result, candidate: Result) -> list[Difference]:
    old, new = _facts(baseline), _facts(candidate)
    return [
        Difference(*key, old.get(key, "none"), new.get(key, "none"))
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def _facts(result: Result) -> dict[tuple[str, str], str]:
    facts = {}
    for name, option in OPTIONS.items():
        value = (Workload.given if name == "step_time" else getattr)(result.workload, name)
        if name in INCIDENTAL or value is None:
            continue
        spelt = option.kind.spell(value) if option.kind.metavar else ["on" if value else "off"]
        if spelt:
            facts["workload", flag_of(name)] = " ".join(sorted(spelt))
    if result.workload.mpi:
        facts["workload", "readers"] = str(len(result.runs[0].readers))
    if result.database.size_bytes is not None:
        facts["database", "size"] = format_bytes(result.database.size_bytes)
    if result.database.records is not None:
        facts["database", "records"] = f"{result.database.records:,}"
    if result.commit:
        facts["code", "commit"] = result.commit[:10] + (
            " (modified)" if result.commit_modified else ""
        )
    machine = dict(result.machine)
    if isinstance(memory := machine.pop("memory_bytes", None), int):
        machine["memory"] = format_bytes(memory)
    versions = machine.pop("versions", None)
    for name, value in (machine | (versions if isinstance(versions, dict) else {})).items():
        facts["machine", name] = str(value)
    return facts


class PairOfRates(Struct, frozen=True, kw_only=True):
    """Each side's rate in one pair of runs. Unpaired runs have only their own side's."""

    baseline: float | None = None
    candidate: float | None = None
    ratio: Positive | None = None
    rounds: tuple[float, ...] = ()  # the ratio in each turn


class Comparison(Document, frozen=True, kw_only=True):
    """What `compare` writes: a verdict on the ratio of two rates, candidate over baseline."""

    kind: str = "compare"
    method: Method  # turns, alternating or unpaired
    why_not_turns: str | None
    verdict: Verdict  # pass, regression or inconclusive
    ratio: Positive  # of the total rates; up to 0.2.0, a median
    low: Positive | None  # with high, its 95% interval, if the runs give one
    high: Positive | None
    total_ratio: Positive  # the same in every version
    tolerance: float
    strict: bool
    to_settle: str | None  # advice for an inconclusive one
    differences: tuple[Difference, ...]
    samples: Annotated[tuple[PairOfRates, ...], SOME]
    baseline: Result  # with a run for each pair
    candidate: Result
    complete: bool
    why_inconclusive: str | None = None  # where that is not just noise
    same_batches: bool | None = None  # of two jobs, through two short epochs or more
    batches: str | None = None  # how they differ, or why that is unknown


class Terms(Struct, frozen=True):
    tolerance: float = DEFAULT_TOLERANCE
    strict: bool = False

    def flags(self) -> list[str]:
        is_usual = self.tolerance == DEFAULT_TOLERANCE
        words = [] if is_usual else ["--tolerance", spell_share(self.tolerance)]
        return [*words, "--strict"] if self.strict else words


def parse_tolerance(value: object) -> float:
    try:
        if (tolerance := parse_share(str(value))) < 1:
            return tolerance
    except UsageError:
        pass
    raise UsageError(f"--tolerance: {value!r} is not a share below 100%, such as 5% or 0.05")


def judge(
    baseline: Result,
    candidate: Result,
    method: Method,
    terms: Terms,
    command: str,
    why_not_turns: str | None = None,
    cached: Sequence[float] = (),
    risk: float = estimates.RISK,
) -> Comparison:
    """Returns the verdict on two results.

    Under a paired method, the two results' runs go together by their places. `cached` has each
    side's cached share before anything was read, where that was measured.
    """
    if method == "unpaired":
        samples = [PairOfRates(baseline=rate) for rate in baseline.rates]
        samples += [PairOfRates(candidate=rate) for rate in candidate.rates]
    else:
        by_rounds = method == "turns" and are_ours(baseline, candidate)
        pairs = zip(baseline.runs, candidate.runs, strict=True)
        samples = [_sample(*pair, by_rounds) for pair in pairs]
    estimate = estimates.of_results(baseline, candidate, method != "unpaired", risk)
    runs = min(len(baseline.runs), len(candidate.runs))
    complete = baseline.complete and candidate.complete
    # Stopping once the numbers look good would void the interval.
    if not complete or runs < FEWEST_RUNS:
        estimate = Estimate(estimate.ratio, None, None)
    as_is = left_as_is([baseline, candidate])
    if method == "unpaired":
        cached = [x for side in as_is if (x := side.summary.cached_fraction) is not None]
    # Then the ratio tells of the cache, not of the candidate.
    unfair = uneven_cache([] if method == "unpaired" else as_is, cached)
    sides = {"baseline": baseline, "candidate": candidate}
    doubt = unfair.message if unfair else why_incomparable(sides, method != "unpaired")
    comparison = Comparison(
        command=command,
        method=method,
        why_not_turns=why_not_turns,
        verdict="inconclusive" if doubt else verdict_on(estimate, terms.tolerance),
        why_inconclusive=doubt,
        **estimate._asdict(),
        total_ratio=candidate.summary.items_per_second / baseline.summary.items_per_second,
        **asdict(terms),
        to_settle=None,
        differences=tuple(differences(baseline, candidate)),
        samples=tuple(samples),
        baseline=baseline,
        candidate=candidate,
        warnings=(unfair,) if unfair else (),
        complete=complete,
    )
    to_settle = doubt or (
        _to_settle(comparison, runs) if comparison.verdict == "inconclusive" else None
    )
    return replace(comparison, to_settle=to_settle, warnings=tuple(_warnings(comparison)))


def are_ours(*sides: Result) -> bool:
    return not any(side.workload.source for side in sides)


def verdict_on(estimate: Estimate, tolerance: float) -> Verdict:
    if estimate.high is not None and estimate.high < 1 - tolerance:
        return "regression"
    if estimate.low is not None and estimate.low > 1 - tolerance:
        return "pass"
    return "inconclusive"


def _sample(baseline: Run, candidate: Run, by_rounds: bool) -> PairOfRates:
    old, new = baseline.summary.items_per_second, candidate.summary.items_per_second
    if not by_rounds:
        return PairOfRates(baseline=old, candidate=new, ratio=new / old)
    rounds = tuple(
        (theirs.items / theirs.seconds) / (ours.items / ours.seconds)
        for ours, theirs in zip(baseline.intervals, candidate.intervals, strict=True)
    )
    return PairOfRates(baseline=old, candidate=new, ratio=new / old, rounds=rounds)


def _to_settle(comparison: Comparison, runs: int) -> str:
    if not comparison.complete:
        return "Let a comparison finish: its number of pairs is fixed beforehand."
    if comparison.low is None or comparison.high is None:
        return (
            f"A verdict needs {FEWEST_RUNS} runs on each side. Record both with "
            "'dbthroughput run PATH --runs 10 --output FILE.json'."
        )
    if comparison.method != "unpaired" and uneven_cache(
        [comparison.baseline, comparison.candidate]
    ):
        return "Start every run from the same cache state, with --cache cold."
    limit = 1 - comparison.tolerance
    crossing = comparison.low if comparison.ratio > limit else comparison.high
    margin = max(abs(comparison.ratio - limit), 1e-9)
    # The interval narrows with the root of the count. Twice that gives a fair chance to clear.
    needed = 10 * math.ceil(2 * runs * ((crossing - comparison.ratio) / margin) ** 2 / 10)
    passing = f"--tolerance {math.floor((1 - comparison.low) * 100) + 1}% would pass it."
    if needed > MAX_RUNS:
        return f"For this noise, the ratio is too near the tolerance to be settled. {passing}"
    if comparison.method == "unpaired":
        return f"Record both sides with about --runs {needed}, or compare the databases. {passing}"
    return f"Compare again with about --pairs {needed}, or on a quieter machine. {passing}"


def _warnings(comparison: Comparison) -> list[Notice]:
    sides = {"baseline": comparison.baseline, "candidate": comparison.candidate}
    results, (unfair,) = list(sides.values()), comparison.warnings or [None]
    own = [unfair, recorded_apart()]
    if comparison.method != "unpaired":
        cache = unfair or uneven_cache(results) or cache_history(results)
        own = [cache, uneven_blocks(results), same_code(*results)]
    return [*filter(None, own), *merged_warnings(sides)]
