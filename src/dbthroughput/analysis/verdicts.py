"""What a result supports: a verdict, a time for an epoch, a gate, a comparison."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from dbthroughput.analysis.warnings import (
    UNMET_CONDITIONS,
    CommandName,
    early_in_pass,
    left_as_is,
    slow_start,
    uneven_cache,
    warnings_about,
)
from dbthroughput.measure.result import (
    FULLY_CACHED,
    Gate,
    Result,
    Summary,
    came_from_memory,
    drop_in,
)
from dbthroughput.units import format_rate, spell_share


def judged(result: Result, command: CommandName = "run") -> Result:
    """Adds its warnings and its verdict, and withdraws an epoch that it does not support."""
    unmet, warnings = unmet_conditions(result), warnings_about(result, command)
    result = replace(result, warnings=(*result.warnings, *warnings), why_inconclusive=unmet)
    if result.workload.job and result.workload.workers == 1:
        from dbthroughput.analysis.estimates import Total, of_rate  # a plain run needs none

        rate = of_rate([Total(x.items, x.seconds) for run in result.runs for x in run.intervals])
        result = replace(result, summary=replace(result.summary, low=rate.low, high=rate.high))
    if why_no_epoch(result):
        runs = (replace(x, summary=replace(x.summary, epoch_seconds=None)) for x in result.runs)
        total = replace(result.summary, epoch_seconds=None)
        result = replace(result, runs=tuple(runs), summary=total)
    return replace(result, verdict="inconclusive" if unmet else None)


def unmet_conditions(result: Result) -> str | None:
    """Says how a run did not go as asked, as where it did not get its state of the cache."""
    found = (check(run, "run") for run in result.each_run() for check in UNMET_CONDITIONS)
    return next((notice.message for notice in found if notice), None)


def why_unrepresentative(result: Result) -> str | None:
    """Says why a whole pass might not have this rate."""
    if not result.covers_the_data:
        ending = ", and a loader that ends" * bool(result.workload.source)
        return (
            f"Only the start of the data was read, and the rest may differ. Use --passes 1{ending}."
        )
    runs = result.each_run()
    found = [
        x for run in runs if (x := early_in_pass(run, "compare") or slow_start(run, "compare"))
    ]
    return found[0].message if 2 * len(found) >= len(runs) else None


def why_no_epoch(result: Result) -> str | None:
    """Says why it gives no time for a pass. Files of earlier releases may have one all the same."""
    total, workload, policy = result.summary, result.workload, result.workload.cache_policy
    if not result.complete or result.why_inconclusive:
        return "the run did not go as asked"
    if result.database.missing:
        return "the database is incomplete"
    if workload.profile or workload.checksum:
        return "a profile or checksum slowed this run"
    if result.needs_no_pass and not (total.wraps or total.epoch_seconds):
        return "the job's batches made no whole pass"
    if why_unrepresentative(result):
        return "this run does not stand for a whole pass; use --passes 1"
    is_steady = policy.holds or (policy.is_cold and total.wraps) or workload.passes == 1
    is_steady = is_steady or workload.direct or bool(total.remote)
    if not (is_steady or _stays_cached(result)):
        return "what is cached may change as a pass goes on; use --passes 1"
    return None if total.epoch_seconds else "the records were not counted; use --passes 1"


def _stays_cached(result: Result) -> bool:
    """Returns whether the data came from memory, and would do so for the rest of a pass."""
    # A filling cache speeds a pass up, and the cached part may end before the pass does.
    total, cached = result.summary, result.summary.cached_fraction or 0
    # With all the data cached, what a loader fetches is its framework's code.
    fetches_code = result.workload.source and cached >= FULLY_CACHED
    is_all_cached = total.wraps or (result.fits_in_memory and cached > 0.9)
    has_dropped = not total.wraps and any(map(drop_in, result.each_run()))
    return bool((came_from_memory(total) or fetches_code) and is_all_cached and not has_dropped)


def why_incomparable(results: Mapping[str, Result], are_interleaved: bool = True) -> str | None:
    """Says why no verdict or ranking may rest on these, however steady they are."""
    for name, result in results.items():
        if reason := unmet_conditions(result) or why_unrepresentative(result):
            return f"{name}: {reason}"
    uneven = are_interleaved and uneven_cache(left_as_is(results.values()))
    return uneven.message if uneven else None


def with_gate(result: Result, min_rate: float | None, min_utilisation: float | None) -> Result:
    gate = Gate(min_rate=min_rate, min_utilisation=min_utilisation, passed=False)
    if not result.complete:
        return replace(result, gate=gate)
    doubt = result.why_inconclusive or why_unrepresentative(result)
    if min_utilisation is not None and result.summary.utilisation is None and result.workload.job:
        doubt = doubt or "The utilisation is unknown, since the job's steps could not be replayed."
    if doubt:
        return replace(result, gate=gate, verdict="inconclusive", why_inconclusive=doubt)
    passed = not gate_failures(gate, result.summary)
    return replace(result, gate=replace(gate, passed=passed), verdict="pass" if passed else "fail")


def gate_failures(gate: Gate, total: Summary) -> list[str]:
    failures = []
    if gate.min_rate is not None and total.items_per_second < gate.min_rate:
        rate = format_rate(total.items_per_second)
        failures.append(f"{rate} items/s is below --min-rate {gate.min_rate:,.15g}")
    if gate.min_utilisation is None:
        return failures
    if total.utilisation is None:
        failures.append("the utilisation is unknown after a single step; run for longer")
    elif total.utilisation < gate.min_utilisation:
        shown, floor = round(100 * total.utilisation, 1), spell_share(gate.min_utilisation)
        if shown >= 100 * gate.min_utilisation:  # it must not read as the floor itself
            shown = math.floor(total.utilisation * 1000) / 10
        failures.append(f"a utilisation of {shown}% is below --min-utilisation {floor}")
    return failures
