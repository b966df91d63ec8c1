"""Warnings about a number that may mislead, judged from the result alone.

Each check returns its warning, with a remedy that suits the options given, or None.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from itertools import accumulate

from dbthroughput.analysis import conditions
from dbthroughput.measure.cache import NOTABLY_CACHED
from dbthroughput.measure.result import OWN_FETCH_BYTES, Result, came_from_memory, head_start, steps
from dbthroughput.notice import (
    EARLY_IN_PASS,
    OVERSUBSCRIBED,
    PARTIAL_COVERAGE,
    READ_AMPLIFICATION,
    SLOW_START,
    Notice,
)
from dbthroughput.units import format_bytes, format_rate, format_seconds

# Where many short runs are compared, the statistics deal with these.
ABOUT_ONE_RUN = ("unsteady", "rate-dropped")

_LARGE_DATABASE_BYTES = 100e6
_SMALL_COVERAGE = 0.1
_NOTABLE_START = 0.15
_DROPPED_TO = 0.6
_NOTABLE_HEAD_START = 1.2
_UNSTEADY_SPREAD = 0.2
_AMPLIFICATION = 4
_NOTABLE_FETCH_BYTES = 4e6
_OPENING_FETCH_BYTES = 32e6  # less may be readahead for the first record
_SHORT_INTERVAL_SECONDS = 1e-3
_LATENCY_NEAR_THE_CLOCK = 1e-6


def _profiled(result: Result) -> Notice | None:
    workload = result.workload
    if workload.profile is None:
        return None
    finding = f"{workload.profiler} slowed this run."
    if workload.threads > 1 and workload.profiler == "pyinstrument":
        finding += " It covers only thread 0 of worker 0."
    elif len(result.runs[0].readers) > workload.threads:
        finding += " It covers only worker 0."
    if workload.cache_policy.evicts and workload.profiler == "py-spy":
        finding += " It includes the pauses between passes."
    return Notice("profiled", finding, "For a true rate, leave the profile out.")


def _checksummed(result: Result) -> Notice | None:
    if not result.workload.checksum:
        return None
    finding = "Computing the CRC-32 slowed this run."
    return Notice("checksum", finding, "For a true rate, leave --checksum out.")


def _latency_overhead(result: Result) -> Notice | None:
    latency = result.summary.latency
    if latency is None or latency.p50 >= _LATENCY_NEAR_THE_CLOCK:
        return None
    finding = "Timing each of such quick reads slowed them."
    return Notice("latency-overhead", finding, "For a true rate, leave --latency out.")


def _early_in_pass(result: Result) -> Notice | None:
    total, workload = result.summary, result.workload
    is_shuffled = result.is_shuffled and workload.order not in ("random", "zipf")
    # Where readahead fills the cache, it is as useful at the end of a pass as at the start.
    is_amplified = (total.disk_bytes or 0) > 2 * (total.bytes or math.inf)
    if total.wraps or is_amplified or not is_shuffled or came_from_memory(total):
        return None
    if (factor := head_start(total.held_fraction)) < _NOTABLE_HEAD_START:
        return None
    finding = (
        "This read only the start of a pass, when a held cache is most useful. A whole pass may "
        f"take up to {factor:.1f} times as long for each item."
    )
    return Notice(EARLY_IN_PASS, finding, "Use --passes 1.")


def _warmed_by_listing(result: Result) -> Notice | None:
    workload, total = result.workload, result.summary
    fetched, listed = total.untimed_disk_bytes or 0, total.selected_records is not None
    least = OWN_FETCH_BYTES if listed else _OPENING_FETCH_BYTES
    notable = max(
        least, NOTABLY_CACHED * min(result.database.size_bytes or 0, total.bytes or math.inf)
    )
    if workload.cache_policy.controls_the_start or workload.warmup or fetched < notable:
        return None
    step = "Listing keys" if listed else "Opening"
    finding = (
        f"{step} fetched {format_bytes(fetched)}, so the run found the cache warmer than it was."
    )
    return Notice("warmed-by-listing", finding, "Choose --cache cold or --cache warm.")


def _fits_in_cache(result: Result) -> Notice | None:
    if result.workload.cache_policy.is_cold or not came_from_memory(result.summary):
        return None
    signs = {None: "The data was cached", 0: "Nothing came from storage"}
    sign = signs.get(result.summary.disk_bytes, "Under 1% came from storage")
    remedy = "To time storage, use --cache cold."
    return Notice("fits-in-cache", f"{sign}: this measured memory.", remedy)


def _read_amplification(result: Result) -> Notice | None:
    total, workload, fetched = result.summary, result.workload, result.summary.disk_bytes or 0
    if total.bytes is None or fetched < max(_NOTABLE_FETCH_BYTES, _AMPLIFICATION * total.bytes):
        return None
    if result.fits_in_memory and not (total.wraps or workload.cache_policy.holds):
        remedy = "Later reads may find those bytes cached, so judge by whole --passes."
    elif workload.readahead == "on" and not workload.prefetch:
        remedy = "Try --readahead off."
    elif workload.order not in ("sequential", "blocks"):
        remedy = "Whole pages are fetched for each record: try --order blocks."
    elif workload.block_size:
        remedy = "Whole pages are fetched for each block: try a larger --block-size."
    else:
        remedy = "Skipped or deleted data is fetched too: store what you read by itself."
    finding = f"Storage gave {fetched / max(total.bytes, 1):,.0f} times the bytes read."
    return Notice(READ_AMPLIFICATION, finding, remedy)


def _partial_coverage(result: Result) -> Notice | None:
    total, database = result.summary, result.database
    size = database.size_bytes or 0
    if size < _LARGE_DATABASE_BYTES or total.wraps or result.in_stretches or not result.complete:
        return None
    if records := total.selected_records or database.records:
        share = total.items / records
    elif result.workload.read == "records" and total.bytes is not None:
        share = total.bytes / size
    else:
        return None
    if share >= _SMALL_COVERAGE:
        return None
    finding = f"This read about {format_rate(share * 100)}% of the database; the rest may differ."
    return Notice(PARTIAL_COVERAGE, finding, "Use a longer --duration, or --passes 1.")


def _slow_start(result: Result) -> Notice | None:
    total = result.summary
    if total.first_batch_seconds is None or total.wraps or not result.complete:
        return None
    if (share := total.first_batch_seconds / total.seconds) < _NOTABLE_START:
        return None
    finding = (
        f"The wait for the first batch took {share:.0%} of this run, which is more than it would "
        "of a whole pass."
    )
    return Notice(SLOW_START, finding, "Use a longer --duration, or --passes 1.")


def _oversubscribed(result: Result) -> Notice | None:
    limit = result.machine.get("cpu_limit")
    for host in result.runs[0].hosts:
        if limit and limit < min(host.readers, host.cpu_count + 1):
            finding = f"The container allows {limit:g} CPUs, which throttles busy readers."
            fewer = ", or use fewer --workers or --threads" if host.readers > 1 else ""
            return Notice(OVERSUBSCRIBED, finding, f"Raise its limit{fewer}.")
        if host.readers > host.cpu_count:
            finding = f"{host.readers} readers shared {host.cpu_count} CPUs."
            remedy = "Unless they wait for storage, use fewer --workers or --threads."
            return Notice(OVERSUBSCRIBED, finding, remedy)
    return None


def _short_intervals(result: Result) -> Notice | None:
    intervals = result.runs[0].intervals
    mean = sum(interval.seconds for interval in intervals) / len(intervals)
    if mean >= _SHORT_INTERVAL_SECONDS:
        return None
    finding = f"Intervals of {format_seconds(mean)} are too short to time well."
    remedy = "Run for longer." if intervals[-1].index == 0 else "Make them longer."
    return Notice("short-intervals", finding, remedy)


def _rate_dropped(result: Result) -> Notice | None:
    series = steps(result.runs[0].intervals)
    if len(series) > 1 and series[-1].seconds < series[-2].seconds / 2 and result.workload.interval:
        series.pop()  # a sliver
    rates = [step.rate for step in series]
    sums = list(accumulate(rates))
    best_after = list(accumulate(reversed(rates), max))[::-1]
    # Two intervals before, and at least two and a fifth of the run after.
    for split in range(2, len(rates) - max(2, len(rates) // 5) + 1):
        before = sums[split - 1] / split
        if best_after[split] < _DROPPED_TO * min(before, max(rates[split - 2 : split])):
            after = (sums[-1] - sums[split - 1]) / (len(rates) - split)
            items = sum(step.items for step in series[:split])
            return Notice(
                "rate-dropped",
                f"After {format_seconds(series[split].start)} and {items:,} items, the rate fell "
                f"from {format_rate(before)} to {format_rate(after)} items/s and stayed down.",
                "The cached part may have ended, or records grown: compare --cache warm and cold.",
            )
    return None


def _unsteady(result: Result) -> Notice | None:
    if (spread := result.summary.spread or 0) <= _UNSTEADY_SPREAD:
        return None
    if result.workload.cache_policy.evicts:
        remedy = "What is cached changes as a pass goes on, so compare whole --passes."
    else:
        is_warm = result.workload.warmup or result.workload.loader  # which starts each pass anew
        other = "use longer intervals" if is_warm else "add --warmup 1s"
        remedy = f"Stop other work on the machine, or {other}."
    return Notice("unsteady", f"Intervals differ by {spread:.0%}.", remedy)


_CHECKS: list[Callable[[Result], Notice | None]] = [
    *(_profiled, _checksummed, _latency_overhead, *conditions.CHECKS),
    *(_warmed_by_listing, _early_in_pass),
    *(_fits_in_cache, _read_amplification, _partial_coverage, _slow_start, _oversubscribed),
    # Each of these would explain the next.
    lambda result: _short_intervals(result) or _rate_dropped(result) or _unsteady(result),
]


def with_warnings(result: Result, ignoring: Collection[str] = ()) -> Result:
    """Each run is judged by itself. This also withdraws what the result does not support."""
    runs = result.each_run()
    by_code: dict[str, list[Notice]] = {}
    for notice in filter(None, (check(run) for check in _CHECKS for run in runs)):
        by_code.setdefault(notice.code, []).append(notice)
    found = [
        same[0].about(f"In {len(same)} of {len(runs)} runs") if len(same) < len(runs) else same[0]
        for code, same in by_code.items()
        if code not in ignoring
    ]
    total, unmet = result.summary, conditions.unmet_conditions(result)
    if unmet or not stands_for_an_epoch(result):
        total = replace(total, epoch_seconds=None)
    return replace(
        result,
        runs=tuple(replace(x, summary=replace(x.summary, epoch_seconds=None)) for x in result.runs)
        if total.epoch_seconds is None
        else result.runs,
        summary=total,
        warnings=(*result.warnings, *found),
        verdict="inconclusive" if unmet else None,
        why_inconclusive=unmet,
    )


def why_unrepresentative(result: Result) -> str | None:
    """Says why a whole pass might not have this rate."""
    if not result.covers_the_data:
        way = "--passes 1, and a loader that ends" if result.workload.loader else "--passes 1"
        return f"Only the start of the data was read, and the rest may differ. Use {way}."
    runs = result.each_run()
    notices = list(filter(None, (_early_in_pass(run) or _slow_start(run) for run in runs)))
    return f"{notices[0].finding} Use --passes 1." if 2 * len(notices) >= len(runs) else None


def stands_for_an_epoch(result: Result) -> bool:
    total, workload, policy = result.summary, result.workload, result.workload.cache_policy
    is_slowed = workload.profile or workload.checksum
    if not result.complete or result.database.missing or is_slowed or why_unrepresentative(result):
        return False
    if policy.holds or (policy.is_cold and total.wraps) or workload.passes == 1:
        return True
    # A cache that is filling speeds a pass up, and the cached part may end before the pass does.
    is_all_cached = total.wraps or (result.fits_in_memory and (total.cached_fraction or 0) > 0.9)
    has_dropped = not total.wraps and any(map(_rate_dropped, result.each_run()))
    return bool(came_from_memory(total) and is_all_cached and not has_dropped)


def with_length_remedy(notices: Iterable[Notice], remedy: str) -> list[Notice]:
    """A command that sets its own run length has another remedy for reading too little."""
    return with_remedy(notices, [PARTIAL_COVERAGE, SLOW_START], remedy)


def with_remedy(notices: Iterable[Notice], codes: Collection[str], remedy: str) -> list[Notice]:
    return [replace(x, remedy=remedy) if x.code in codes else x for x in notices]
