"""Draws the conclusions of `explain` from the trials of a job. It measures nothing."""

import ast
import linecache
import math
from collections.abc import Iterator, Sequence

from msgspec import Struct, field

from dbthroughput.analysis import explanation
from dbthroughput.analysis.diagnosis import bottleneck_among
from dbthroughput.analysis.estimates import Estimate, Total, of_totals
from dbthroughput.analysis.explanation import Advice, Cause, Explanation, Scaling, Supply, Untested
from dbthroughput.experiments.pairing import comparing_command
from dbthroughput.measure.result import Result
from dbthroughput.measure.runs import SameData
from dbthroughput.measure.workload import Workload
from dbthroughput.training.flame_graph import stacks_of
from dbthroughput.training.hotspots import cause_of, hotspots_of, wait_of
from dbthroughput.training.messages import WhatIf
from dbthroughput.training.source import shown_path, source_of
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, share_of
from dbthroughput.training.thresholds import CLEAR_RATIO, LEAST_GAIN, STARVED
from dbthroughput.units import format_bytes, format_rate

_MOST_STACKS = 300
_WITHOUT_WORKERS = (
    "persistent_workers=False, prefetch_factor=None, timeout=0, multiprocessing_context=None"
)


class Attempt(Struct, kw_only=True, eq=False):
    """One change to the job, and its trials."""

    findings: tuple[Finding, ...]  # whose fixes it makes
    workload: Workload  # with the settings, through the script's own options or as --dataloader
    settings: dict[str, int] = {}
    what_if: WhatIf | None = None
    results: list[Result] = field(default_factory=list)
    screened: float = 0  # the speed-up in the first of them
    data: SameData | None = None
    harm: str | None = None  # it failed, hung, or changed the data
    gain: Estimate | None = None

    @property
    def label(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.settings.items())
        return " and ".join(filter(None, [self.what_if.label if self.what_if else "", settings]))

    @property
    def merit(self) -> float:
        """Its speed-up, by which it is ranked. An edit must be clearly better than a setting."""
        speedup = self.gain.ratio if self.gain else self.screened
        return speedup / LEAST_GAIN if self.what_if else speedup

    @property
    def is_promising(self) -> bool:
        return not self.harm and self.screened >= LEAST_GAIN

    @property
    def is_proven(self) -> bool:
        gain = self.gain
        return bool(not self.harm and gain and (gain.low or 0) > 1 and gain.ratio >= LEAST_GAIN)

    def compare_with(self, baselines: Sequence[Result]) -> None:
        """Sets its gain. Each start has its own luck, so the interval covers every pair's."""
        sides = [
            [Total(x.items, x.seconds) for each in side for x in each.runs[0].intervals]
            for side in (baselines, self.results)
        ]
        pairs = zip(baselines, self.results, strict=False)
        ratios = [new.rates[0] / old.rates[0] for old, new in pairs]
        ratio, low, high = of_totals(sides[0], sides[1], are_paired=False)
        self.gain = Estimate(ratio, min(low or ratio, *ratios), max(high or ratio, *ratios))


class Evidence(Struct):
    result: Result  # of the job as it is
    symptoms: Symptoms
    findings: list[Finding]
    min_rate: float | None
    baselines: list[Result]
    attempts: list[Attempt] = field(default_factory=list)
    untested: list[Untested] = field(default_factory=list)
    alone: explanation.DatabaseAlone | None = None
    disk_rate: float | None = None  # in bytes a second, where a fix would store its results

    @property
    def ceiling(self) -> float | None:
        """The speed-up with the batches replayed, over the same baselines as any other gain."""
        totals = [each.summary for each in self.baselines or [self.result]]
        rate = sum(each.items for each in totals) / sum(each.seconds for each in totals)
        return self.result.summary.ceiling and self.result.summary.ceiling / rate

    def attempts_at(self, finding: Finding) -> list[Attempt]:
        """Returns the attempts that make the finding's fix, and no other."""
        return [
            x for x in self.attempts if [y.fix.trial for y in x.findings] == [finding.fix.trial]
        ]


def lost_share(result: Result, min_rate: float | None) -> float:
    """Returns the share of the job's time that its loading costs, by waiting or in its steps."""
    total = result.summary
    if min_rate and total.items_per_second >= min_rate:
        return 0
    if not (result.workload.has_steps or result.workload.consumer):
        return 1
    lost = (total.waiting or 0) if total.utilisation is None else 1 - total.utilisation
    by_replay = 1 - total.items_per_second / (total.ceiling or total.items_per_second)
    return by_replay if (1 - lost) > CLEAR_RATIO * (1 - by_replay) else lost


def conclude(
    evidence: Evidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result, symptoms = evidence.result, evidence.symptoms
    whole, shares = 1 / result.summary.items_per_second, _stages(symptoms)
    verdict, workload = _verdict(evidence), result.workload
    proven = sorted((x for x in evidence.attempts if x.is_proven), key=lambda x: -x.merit)
    stacks = sorted(stacks_of(symptoms.profile), key=lambda each: -each[1])
    loading = {name: share * symptoms.waiting for name, share in shares.items()}
    steps = {"step": 1 - symptoms.waiting} if symptoms.has_steps else {}
    return Explanation(
        command=command,
        verdict=verdict,
        bottleneck=bottleneck_among(shares, 0) if symptoms.waiting >= STARVED else None,
        stages={name: x * whole for name, x in (loading | steps if steps else shares).items()},
        remainder=0,
        seconds_per_item=whole,
        engine_includes_binding=False,
        ceilings=(),
        database_alone=evidence.alone,
        supply=_supply(evidence, verdict),
        advice=tuple(_advice(evidence, each) for each in proven),
        hotspots=hotspots_of(symptoms),
        stacks=tuple(stacks[:_MOST_STACKS]),
        judging_command=_judging_command(workload),
        causes=tuple(_causes(evidence)),
        trials=tuple(_trial(each) for each in evidence.attempts if not each.harm),
        untested=(
            *evidence.untested,
            *(Untested(x.label, x.harm) for x in evidence.attempts if x.harm),
        ),
        scatter=None,
        budget=budget,
        seconds=seconds,
        result=result,
        warnings=result.warnings,
        epoch=workload.cache_policy.epoch,
        complete=complete,
    )


def _verdict(evidence: Evidence) -> str:
    total, lost = evidence.result.summary, evidence.symptoms.waiting
    rate, waiting = format_rate(total.items_per_second), total.waiting or 0
    if evidence.result.why_inconclusive:
        return "The trial did not go as asked, so we cannot say how long the job waits."
    if evidence.min_rate:
        outcome = "reaches" if total.items_per_second >= evidence.min_rate else "falls short of"
        return f"At {rate} items/s, it {outcome} the {format_rate(evidence.min_rate)} asked for."
    if not evidence.symptoms.has_steps:
        return f"The loader alone gives {rate} items/s."
    if total.utilisation is None and evidence.symptoms.stream.queues_steps and lost >= STARVED:
        return f"Whether the job is starved is unknown: it waits at most {lost:.0%} of the time."
    idle = waiting if total.utilisation is None else 1 - total.utilisation
    if lost < STARVED:
        return f"The data keeps up: the job waits for it {idle:.0%} of the time."
    verdict = f"The job waits for data {idle:.0%} of the time"
    verdict += ", and loading also slows its steps." if lost > idle else "."
    if gain := evidence.ceiling:
        verdict += f" With its batches replayed, it ran {gain:,.1f} times as fast."
    return verdict


def _stages(symptoms: Symptoms) -> dict[str, float]:
    """Divides the time to get a batch. The hand-off is the time for which workers make none."""
    spans = symptoms.spans
    waits = (x for x in spans if wait_of(symptoms, x) in ("storage", "network"))
    storage = sum(each.storage + each.waiting for each in waits)
    if symptoms.profile.total("disk_bytes"):  # traces may have come by none of the reads
        storage = storage or max(0, 1 - symptoms.profile.busy)
    if not symptoms.loader:
        return {"storage": storage, "loader": 1 - storage}
    # PyTorch's fetcher is at the root of each stack, and either makes samples or collates them.
    lines = ((x, linecache.getline(*x.stack[0][:2])) for x in spans)
    collate = min(1 - storage, share_of(span for span, line in lines if "collate_fn" in line))
    making = symptoms.busy if symptoms.workers and not symptoms.bursts else 1
    shares = {"storage": storage, "dataset": 1 - collate - storage, "collate": collate}
    return {name: making * share for name, share in shares.items()} | {"handoff": 1 - making}


def _supply(evidence: Evidence, verdict: str) -> Supply | None:
    total, workload, min_rate = evidence.result.summary, evidence.result.workload, evidence.min_rate
    busy = total.utilisation
    if not (min_rate or busy or workload.consumer):
        return None
    attempts = [x for x in evidence.attempts if x.results and not (x.harm or x.what_if)]
    tried = [evidence.result, *(each.results[0] for each in attempts)]
    by_workers = {x.data_loader.num_workers: x for x in reversed(tried) if x.data_loader}

    def keeps_up(result: Result) -> bool:
        return result.rates[0] >= min_rate if min_rate else lost_share(result, None) < STARVED

    enough = [evidence.result, *(each.results[0] for each in attempts if each.is_proven)]
    counts = (x.data_loader.num_workers for x in enough if x.data_loader and keeps_up(x))
    return Supply(
        needed=min_rate
        or total.ceiling
        or total.items_per_second / (busy or 1 - (total.waiting or 0)),
        needed_by="min-rate" if min_rate else "step-time" if busy else "consumer",
        items_per_second=total.items_per_second,
        keeps_up=keeps_up(evidence.result),
        workers_needed=min(counts, default=None),
        scaling=tuple(Scaling(count, by_workers[count].rates[0]) for count in sorted(by_workers)),
        verdict=verdict,
        utilisation=busy,
    )


def _judging_command(workload: Workload, changes_data: bool = False) -> str:
    sides = workload.replace(rev="HEAD"), workload.replace(rev=None)
    return comparing_command(*sides, ["--force"] * changes_data)


def _advice(evidence: Evidence, attempt: Attempt) -> Advice:
    workload, gain = evidence.result.workload, attempt.gain
    job = attempt.workload.job if attempt.workload.job != workload.job else None
    code = attempt.findings[0].fix.example if attempt.what_if else ()
    code += ("# And start the job as:", f"# {job}") if job and code else ()
    assert gain
    return Advice(
        change=attempt.label,
        cause=attempt.findings[0].cause if len(attempt.findings) == 1 else None,
        speedup=gain.ratio,
        low=gain.low or 0,
        high=gain.high or 0,
        command=_judging_command(workload, bool(attempt.what_if.jpeg_side))
        if attempt.what_if
        else comparing_command(workload, attempt.workload, []),
        workers=workload.workers,
        on_first_records=not all(each.covers_the_data for each in attempt.results),
        code=code if job or not attempt.settings else code + _setting_lines(evidence, attempt),
        same_batches=attempt.data.is_same if attempt.data else None,
        is_what_if=bool(attempt.what_if),
        job=job,
    )


def _setting_lines(evidence: Evidence, attempt: Attempt) -> tuple[str, ...]:
    """Says where to make the settings, for a script in which we have found no option for them."""
    file, line = evidence.symptoms.place
    place, given = f"{shown_path(file)}:{line}", source_of(file).loader_arguments(line)
    settings = ", ".join(f"{name}={value}" for name, value in attempt.settings.items())
    if given is None or "-packages/" in file:
        return (
            f"# A library makes the loader, at {place}. Have its configuration give {settings}.",
        )
    configured = [
        f"# {name} comes from {ast.unparse(given[name])} at {place}. Set that to {value}."
        for name, value in attempt.settings.items()
        if name in given and not isinstance(given[name], ast.Constant)
    ]
    if len(configured) == len(attempt.settings):
        return tuple(configured)
    if attempt.settings.get("num_workers") == 0:
        why = f"# At {place}. Without workers, PyTorch refuses any other value of the rest."
        return why, f"DataLoader(..., {settings}, {_WITHOUT_WORKERS})"
    return f"# At {place}:", f"DataLoader(..., {settings})"


def _causes(evidence: Evidence) -> Iterator[Cause]:
    """Words each finding, with the most that its fix could gain."""
    whole = evidence.ceiling

    def harm_of(finding: Finding) -> Attempt | None:
        """Returns a harmful attempt, since an unchecked value of the setting may harm too."""
        own = [each for each in evidence.attempts_at(finding) if not each.what_if]
        return None if any(x.is_proven for x in own) else next((x for x in own if x.harm), None)

    for finding in sorted(_by_gain(evidence), key=lambda x: x.is_general and bool(harm_of(x))):
        fix, own = finding.fix, evidence.attempts_at(finding)
        best = max((x for x in own if x.is_promising), key=lambda x: x.screened, default=None)
        bound = math.inf if best and whole else 1 / max(1e-3, 1 - (finding.share or 0))
        ceiling = finding.share and min(whole or math.inf, bound)
        if harmful := harm_of(finding):
            fix, ceiling = Fix(f"Do not just set {harmful.label}: {harmful.harm}."), None
        elif best and not any(each.is_proven for each in own):
            note = f"With {best.label}, one trial was {best.screened:.1f} times as fast"
            note += "." if best.data else ", but we have not checked its data."
            fix = fix._replace(sentence=f"{fix.sentence} {note}")
        if finding.stored_bytes:
            fix = fix._replace(sentence=f"{fix.sentence} {_on_disk(evidence, finding)}")
        yield cause_of(finding._replace(fix=fix), ceiling)


def _by_gain(evidence: Evidence) -> list[Finding]:
    """Returns the findings, of which those with a measured fix trade places by its gain."""

    def gain_of(finding: Finding) -> float:
        own = (each for each in evidence.attempts_at(finding) if each.is_promising)
        return max((each.merit for each in own), default=0)

    measured = iter(sorted(filter(gain_of, evidence.findings), key=gain_of, reverse=True))
    return [next(measured) if gain_of(each) else each for each in evidence.findings]


def _on_disk(evidence: Evidence, finding: Finding) -> str:
    if not (rate := evidence.disk_rate):
        return "How fast a disk would read that is unknown, since we saw no file to time."
    samples = format_rate(rate / finding.stored_bytes)
    return f"This disk reads {format_bytes(round(rate))} a second, or {samples} such samples."


def _trial(attempt: Attempt) -> explanation.Trial:
    outcome: explanation.Outcome = "screened only"
    if attempt.gain:
        outcome = "slower" if (attempt.gain.high or 1) < 1 else "within the noise"
    outcome = "confirmed" if attempt.is_proven else outcome
    return explanation.Trial(change=attempt.label, screened=attempt.screened, outcome=outcome)
