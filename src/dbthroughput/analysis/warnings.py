"""Warnings about a number that may mislead, judged from the result alone.

Each check gives its message, with a remedy that suits the flags given, or None.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import accumulate

from dbthroughput.measure.result import Result
from dbthroughput.measure.statistics import NOTABLY_CACHED, OWN_FETCH_BYTES, came_from_memory, steps
from dbthroughput.notice import Notice
from dbthroughput.units import format_bytes, format_rate, format_seconds

READ_FOR_LONGER = "Use a longer --duration, or --passes 1."
# Where many short runs are compared, the statistics deal with these.
ABOUT_ONE_RUN = ("unsteady", "rate-dropped")

_LARGE_DATABASE_BYTES = 100e6
_SMALL_COVERAGE = 0.1
_DROPPED_TO = 0.6
_UNSTEADY_SPREAD = 0.2
_AMPLIFICATION = 4
_NOTABLE_FETCH_BYTES = 4e6
_OPENING_FETCH_BYTES = 32e6  # less may be readahead for the first record
_SHORT_INTERVAL_SECONDS = 1e-3
_LATENCY_NEAR_THE_CLOCK = 1e-6


def _profiled(result: Result) -> str | None:
    workload = result.workload
    if workload.profile is None:
        return None
    message = f"{workload.profiler} slowed this run. For a true rate, leave the profile out."
    if workload.threads > 1 and workload.profiler == "pyinstrument":
        message += " It covers only thread 0 of worker 0."
    elif len(result.runs[0].readers) > workload.threads:
        message += " It covers only worker 0."
    if workload.cache == "cold" and workload.profiler == "py-spy":
        message += " It includes the pauses between passes."
    return message


def _checksummed(result: Result) -> str | None:
    if not result.workload.checksum:
        return None
    return "Computing the CRC-32 slowed this run. For a true rate, leave --checksum out."


def _latency_overhead(result: Result) -> str | None:
    latency = result.summary.latency
    if latency is None or latency.p50 >= _LATENCY_NEAR_THE_CLOCK:
        return None
    return "Timing each of such quick reads slowed them. For a true rate, leave --latency out."


def _fits_in_cache(result: Result) -> str | None:
    if result.workload.cache == "cold" or not came_from_memory(result.summary):
        return None
    sign = f"{'Under 1%' if result.summary.disk_bytes else 'Nothing'} came from storage"
    if result.summary.disk_bytes is None:
        sign = "The data was cached"
    return f"{sign}: this measured memory. To time storage, use --cache cold."


def _cold_unconfirmed(result: Result) -> str | None:
    if result.workload.cache != "cold" or came_from_memory(result.summary) is not None:
        return None
    return (
        "Neither the cached share nor the bytes fetched can be observed here, so this run may "
        "not have been cold. Only local files are evicted: empty any other cache yourself."
    )


def _warm_failed(result: Result) -> str | None:
    cached = result.summary.cached_fraction
    if result.workload.cache != "warm" or cached is None or cached > 1 - NOTABLY_CACHED:
        return None
    return (
        f"Only {cached:.0%} stayed cached, so this run was not warm. Memory is short, or the file "
        "system forgets a file when it is opened again. Use --cache cold."
    )


def _cold_failed(result: Result) -> str | None:
    cached = result.summary.cached_fraction or 0
    if result.workload.cache != "cold" or not (
        cached > NOTABLY_CACHED or came_from_memory(result.summary)
    ):
        return None
    sign = f"{cached:.0%} stayed cached" if cached > NOTABLY_CACHED else "Nothing came from storage"
    if result.machine["file_system"] in ("tmpfs", "ramfs"):
        return f"{sign}: this file system is memory. Copy the database to the storage in question."
    return f"{sign}, so this run was not cold. Stop other processes that have the database open."


def _warmed_by_listing(result: Result) -> str | None:
    workload, total = result.workload, result.summary
    fetched = total.untimed_disk_bytes or 0
    listed = total.selected_records is not None
    least = OWN_FETCH_BYTES if listed else _OPENING_FETCH_BYTES
    notable = max(least, NOTABLY_CACHED * min(result.database.size_bytes, total.bytes))
    if workload.cache != "as-is" or workload.warmup or fetched < notable:
        return None
    step = "Listing keys" if listed else "Opening"
    return (
        f"{step} fetched {format_bytes(fetched)}, "
        "so the run found the cache warmer than it was. Choose --cache cold or --cache warm."
    )


def _partial_coverage(result: Result) -> str | None:
    total, database = result.summary, result.database
    if database.size_bytes < _LARGE_DATABASE_BYTES or total.wraps or not result.complete:
        return None
    if records := total.selected_records or database.records:
        share = total.items / records
    elif result.workload.read == "records":
        share = total.bytes / database.size_bytes
    else:
        return None
    if share >= _SMALL_COVERAGE:
        return None
    return (
        f"This read about {format_rate(share * 100)}% of the database; the rest may differ. "
        f"{READ_FOR_LONGER}"
    )


def _rate_dropped(result: Result) -> str | None:
    if _short_intervals(result):
        return None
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
            return (
                f"After {format_seconds(series[split].start)} and {items:,} items, the rate fell "
                f"from {format_rate(before)} to {format_rate(after)} items/s and stayed down. The "
                "cached part may have ended, or records grown: compare --cache warm and cold."
            )
    return None


def _unsteady(result: Result) -> str | None:
    spread = result.summary.spread or 0
    if spread <= _UNSTEADY_SPREAD or _short_intervals(result) or _rate_dropped(result):
        return None
    workload = result.workload
    if workload.cache == "cold":
        remedy = "A cold cache fills as a pass goes on, so compare whole --passes."
    else:
        other = "use longer intervals" if workload.warmup else "add --warmup 1s"
        remedy = f"Stop other work on the machine, or {other}."
    return f"Intervals differ by {spread:.0%}. {remedy}"


def _read_amplification(result: Result) -> str | None:
    total, workload = result.summary, result.workload
    if total.disk_bytes is None or total.disk_bytes < max(
        _NOTABLE_FETCH_BYTES, _AMPLIFICATION * total.bytes
    ):
        return None
    if workload.readahead == "on":
        remedy = "Try --readahead off."
    elif workload.order != "sequential":
        remedy = "Whole pages are fetched for each record: try --order sequential."
    else:
        remedy = "Skipped or deleted data is fetched too: store what you read by itself."
    return (
        f"Storage gave {total.disk_bytes / max(total.bytes, 1):,.0f} times the bytes read. {remedy}"
    )


def _oversubscribed(result: Result) -> str | None:
    limit = result.machine.get("cpu_limit")
    for host in result.runs[0].hosts:
        if limit and limit < min(host.readers, host.cpu_count + 1):
            fewer = ", or use fewer --workers or --threads" if host.readers > 1 else ""
            return (
                f"The container allows {limit:g} CPUs, so readers that do not wait for storage "
                f"are throttled. Raise its limit{fewer}."
            )
        if host.readers > host.cpu_count:
            return (
                f"{host.readers} readers shared {host.cpu_count} CPUs. Unless they wait for "
                "storage, use fewer --workers or --threads."
            )
    return None


def _short_intervals(result: Result) -> str | None:
    intervals = result.runs[0].intervals
    mean = sum(interval.seconds for interval in intervals) / len(intervals)
    if mean >= _SHORT_INTERVAL_SECONDS:
        return None
    remedy = "Run for longer" if intervals[-1].index == 0 else "Make them longer"
    return f"Intervals of {format_seconds(mean)} are too short to time well. {remedy}."


_CHECKS: dict[str, Callable[[Result], str | None]] = {
    "profiled": _profiled,
    "checksum": _checksummed,
    "latency-overhead": _latency_overhead,
    "cold-failed": _cold_failed,
    "cold-unconfirmed": _cold_unconfirmed,
    "warm-failed": _warm_failed,
    "warmed-by-listing": _warmed_by_listing,
    "fits-in-cache": _fits_in_cache,
    "read-amplification": _read_amplification,
    "partial-coverage": _partial_coverage,
    "oversubscribed": _oversubscribed,
    "short-intervals": _short_intervals,
    "rate-dropped": _rate_dropped,
    "unsteady": _unsteady,
}


def with_warnings(result: Result, ignoring: Collection[str] = ()) -> Result:
    """Each run is judged by itself."""
    runs = [replace(result, runs=(run,), summary=run.summary) for run in result.runs]
    found = []
    for code, check in _CHECKS.items():
        messages = [] if code in ignoring else list(filter(None, map(check, runs)))
        if messages:
            some = f"In {len(messages)} of {len(runs)} runs: " * (len(messages) < len(runs))
            found.append(Notice(code, some + messages[0]))
    return replace(result, warnings=(*result.warnings, *found))
