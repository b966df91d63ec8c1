"""Warnings about several results that are set against each other."""

from collections.abc import Iterable, Mapping

from dbthroughput.measure.result import Result
from dbthroughput.measure.statistics import OWN_FETCH_BYTES, came_from_memory
from dbthroughput.notice import Notice


def uneven_cache(results: Iterable[Result]) -> list[Notice]:
    """For runs that are compared: one that fetches from storage warms the cache for the next."""
    for result in results:
        for total in (run.summary for run in result.runs if result.workload.cache != "cold"):
            fetched = total.disk_bytes + total.untimed_disk_bytes * (
                result.workload.cache != "warm"
            )
            if fetched > OWN_FETCH_BYTES and not came_from_memory(total.bytes, fetched, 0):
                remedy = (
                    "Memory is short: use --cache cold."
                    if result.workload.cache == "warm"
                    else "Choose --cache warm or --cache cold."
                )
                message = (
                    "The runs did not all start from the same cache state: what one fetched, the "
                    f"next found cached, which can hide any difference. {remedy}"
                )
                return [Notice("uneven-cache", message)]
    return []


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
