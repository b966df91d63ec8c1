"""Draws conclusions about a user's loader. It measures nothing."""

import math
from collections.abc import Iterator, Sequence

from dbthroughput.analysis.explain.explanation import (
    Advice,
    Ceiling,
    DatabaseAlone,
    Explanation,
    Scaling,
    Supply,
)
from dbthroughput.analysis.explain.loader_evidence import LoaderEvidence
from dbthroughput.analysis.explain.loader_stages import loader_shares, loader_verdict
from dbthroughput.analysis.explain.prefetch_code import CONCATENATING_CODE, prefetch_code
from dbthroughput.analysis.explain.reasoning import (
    WARMS_ITSELF,
    advice_in,
    ceilings_of,
    epoch_of,
    trials_in,
    without_guesses,
)
from dbthroughput.analysis.explain.stages import bottleneck_of
from dbthroughput.analysis.explain.supply import DEMANDS
from dbthroughput.measure.result import Result
from dbthroughput.notice import SLOW_START, Notice
from dbthroughput.units import format_rate, format_seconds

# Its pairs share their main processes, whose luck no interval covers.
_WORTHWHILE_SPEEDUP = 1.1
_WORTH_PREFETCHING = 1.5  # by one run of each
_BUSY_ENOUGH = 0.9  # as in MLPerf Storage
_REPEATS = Notice(
    "same-samples",
    "Each of the DataLoader's workers runs the whole IterableDataset, so more workers only repeat "
    "its samples.",
    "Divide the data by torch.utils.data.get_worker_info().",
)


def conclude_about_loader(
    evidence: LoaderEvidence, command: str, budget: float, seconds: float, complete: bool
) -> Explanation:
    result, shares = without_guesses(evidence.result), loader_shares(evidence)
    whole, bottleneck = 1 / result.summary.items_per_second, bottleneck_of(shares, 0)
    advice = advice_in(evidence.confirmations, _WORTHWHILE_SPEEDUP, result)
    warnings = list(result.warnings)
    if wait := evidence.left_out_wait:
        finding = (
            f"The first batch took {format_seconds(wait)}. These runs start after it, since it "
            "would weigh more in them than in a job."
        )
        warnings.append(Notice(SLOW_START, finding))
    if evidence.has_repeats:
        warnings.append(_REPEATS)
    return Explanation(
        command=command,
        verdict=loader_verdict(evidence, bottleneck, shares),
        bottleneck=bottleneck,
        stages={name: share * whole for name, share in shares.items()},
        remainder=0,
        seconds_per_item=whole,
        engine_includes_binding=False,
        ceilings=tuple(_ceilings(evidence)),
        database_alone=_database_alone(evidence),
        epoch=epoch_of(result),
        supply=_supply(evidence, advice),
        advice=advice,
        trials=trials_in(evidence.screened, evidence.confirmations, advice),
        untested=tuple(evidence.untested),
        scatter=evidence.surroundings.scatter if evidence.surroundings else None,
        budget=budget,
        seconds=seconds,
        result=result,
        warnings=(*([WARMS_ITSELF] if evidence.warms_itself else []), *warnings),
        complete=complete,
    )


def _database_alone(evidence: LoaderEvidence) -> DatabaseAlone | None:
    if not (alone := evidence.database):
        return None
    ahead = evidence.prefetched
    is_whole = all(each.summary.wraps for each in filter(None, [alone, ahead]))
    is_steady = is_whole or alone.workload.cache_policy.holds
    gain = _rate(ahead) / _rate(alone) if ahead else 0
    helps = is_steady and gain >= _WORTH_PREFETCHING and loader_shares(evidence)["storage"] > 0.25
    kind = evidence.result.data_loader and evidence.result.data_loader.dataset
    code = prefetch_code(alone) if helps and kind != "iterable" else ()
    code += CONCATENATING_CODE if code and kind == "concatenated" else ()
    return DatabaseAlone(
        _rate(alone), alone.command, _rate(ahead) if ahead else None, is_whole, code
    )


def _ceilings(evidence: LoaderEvidence) -> Iterator[Ceiling]:
    """A loader's bytes cannot be seen, so a sample counts as a record, or as what was fetched."""
    total, alone = evidence.result.summary, evidence.database and evidence.database.summary
    size = (
        alone.bytes / alone.items
        if alone and alone.bytes
        else (total.disk_bytes or 0) / total.items
    )
    if size and (alone or not evidence.from_memory):
        own = size * total.items_per_second / evidence.result.workload.workers
        yield from ceilings_of(evidence.surroundings, own)


def _supply(evidence: LoaderEvidence, advice: Sequence[Advice]) -> Supply | None:
    if (needed := evidence.needed_rate) is None:
        return None
    result = evidence.result
    rate = result.summary.items_per_second
    paced, demand = evidence.paced, f"the {format_rate(needed)} {DEMANDS[evidence.needed_by]}"
    # By the rate, since that has the start of each pass in it.
    busy = min(1, _rate(paced) / needed) if paced else None

    def is_enough(each: Result) -> bool:
        return _rate(each) >= needed * (_BUSY_ENOUGH if paced else 1)

    # Only a confirmed change is said to keep up, and by the lower of its two measurements.
    reached = {
        x.change: min(
            evidence.confirmations[x.change].candidate, evidence.changed[x.change], key=_rate
        )
        for x in advice
    }
    enough = next((change for change, each in reached.items() if is_enough(each)), None)
    verdict = (
        f"it delivers {format_rate(rate)} items/s, {format_rate(rate / needed)} times {demand}"
    )
    verdict += "." if busy is None else f", and keeps the accelerator {busy:.0%} busy."
    cores = workers = None
    if keeps_up := is_enough(paced or result):
        verdict = f"The loader keeps up: {verdict}"
        workers = _workers_of(result)
    elif enough:
        workers = _workers_of(reached[enough])
        remedy = f"With {enough} it gave enough: {format_rate(_rate(reached[enough]))}."
        verdict = f"The loader does not keep up: {verdict} {remedy}"
    else:
        cores, remedy = _estimate(evidence, needed) if rate < needed else (None, "")
        verdict = f"The loader does not keep up: {verdict} {remedy}".rstrip()
    rates = {
        _workers_of(x): x.summary.items_per_second
        for x in [*evidence.changed.values(), paced or result]
    }
    return Supply(
        needed=needed,
        needed_by=evidence.needed_by,
        items_per_second=rate,
        keeps_up=keeps_up,
        utilisation=busy,
        workers_needed=workers,
        scaling=tuple(Scaling(*entry) for entry in sorted(rates.items())),
        verdict=verdict,
        estimated_cores=cores,
    )


def _estimate(evidence: LoaderEvidence, needed: float) -> tuple[int | None, str]:
    """Scales the CPU time of an item. To use more cores, a DataLoader must have workers."""
    results = [evidence.result, *evidence.changed.values()]
    if any(each.summary.items_per_second >= needed for each in results):
        return None, "A change gave enough in one run, but was not confirmed."
    if loader_shares(evidence)["storage"] > 0.5:
        return None, "More cores would not help while storage is the limit."
    best = max(filter(_workers_of, results), default=evidence.result, key=_rate).summary
    in_main = (best.cpu_seconds - (best.other_cpu_seconds or 0)) / best.items
    most = evidence.result.workload.workers / in_main if in_main else math.inf
    if any(map(_workers_of, results)) and most < needed:
        return None, (
            f"The best measured was {format_rate(max(map(_rate, results)))}. As an estimate, more "
            "cores would not help, since the main process cannot take batches from workers "
            "quickly enough."
        )
    if (cores := math.ceil(needed * best.cpu_seconds / best.items)) <= evidence.cores:
        return None, ""
    return cores, (
        f"As an estimate, not a measurement, that takes about {cores:,} cores; "
        f"this machine has {evidence.cores}."
    )


def _rate(result: Result) -> float:
    return result.summary.items_per_second


def _workers_of(result: Result) -> int:
    return result.data_loader.num_workers if result.data_loader else 0
