"""Warnings about several results that are set against each other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from dbthroughput.measure.result import Result
from dbthroughput.measure.statistics import FULLY_CACHED, OWN_FETCH_BYTES, is_notable_fetch
from dbthroughput.measure.workload import are_different_files
from dbthroughput.notice import Notice

_UNEVEN_SHARES = 0.05


def uneven_cache(results: Iterable[Result], cached: Sequence[float] = ()) -> list[Notice]:
    """For runs that are compared. `cached` has each side's share at the start, where known."""
    if cached and max(cached) - min(cached) > _UNEVEN_SHARES:
        shares = " and ".join(f"{share:.0%}" for share in cached)
        message = f"The sides started {shares} cached. Choose --cache warm or --cache cold."
        return [Notice("uneven-cache", message)]
    for result in _fetching(results):
        remedy = "Choose --cache warm or --cache cold."
        if result.workload.cache == "warm":
            remedy = "The data does not stay in memory: use --cache cold."
        message = (
            "The runs did not all start from the same cache state: what one fetched, the "
            f"next found cached, which can hide any difference. {remedy}"
        )
        return [Notice("uneven-cache", message)]
    return []


def cache_history(results: Sequence[Result]) -> list[Notice]:
    workloads = [result.workload for result in results]
    if not (are_different_files(workloads) and any(each.cache == "as-is" for each in workloads)):
        return []
    message = (
        "How each file came to be cached can alone move a ratio by a sixth. "
        "--cache warm loads them all in one way."
    )
    return [Notice("cache-history", message)]


def _fetching(results: Iterable[Result]) -> Iterator[Result]:
    """Those with a run that warmed the cache for the next."""
    for result in results:
        cache = result.workload.cache
        if cache == "cold" or any(each.code == "direct-reads" for each in result.warnings):
            continue
        for total in (run.summary for run in result.runs):
            fetched = (total.disk_bytes or 0) + (total.untimed_disk_bytes or 0) * (cache != "warm")
            if total.disk_bytes is None and total.cached_fraction is not None:
                if total.cached_fraction < FULLY_CACHED:
                    yield result
            elif fetched > OWN_FETCH_BYTES and is_notable_fetch(fetched, total.bytes):
                yield result


def merged_warnings(results: Mapping[str, Result]) -> list[Notice]:
    """Each code once. Where not all of `results` have it, the message names those that do."""
    by_code: dict[str, dict[str, str]] = {}
    for name, result in results.items():
        for notice in result.warnings:
            by_code.setdefault(notice.code, {})[name] = notice.message
    merged = []
    for code, messages in by_code.items():
        (name, message), others = next(iter(messages.items())), len(messages) - 1
        if len(messages) < len(results):
            message = f"{name}{f' and {others} more' * bool(others)}: {message}"
        merged.append(Notice(code, message))
    return merged
