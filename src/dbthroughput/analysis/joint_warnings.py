"""Warnings about several results that are set against each other."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from dbthroughput.analysis.conditions import unmet_conditions
from dbthroughput.analysis.warnings import why_unrepresentative
from dbthroughput.measure.result import (
    FULLY_CACHED,
    OWN_FETCH_BYTES,
    Result,
    bytes_or_a_guess,
    is_notable_fetch,
)
from dbthroughput.notice import DIRECT_READS, UNEVEN_CACHE, Notice

_UNEVEN_SHARES = 0.05


def why_incomparable(results: Mapping[str, Result], are_interleaved: bool = True) -> str | None:
    """Says why no verdict or ranking may rest on these, however steady they are."""
    for name, result in results.items():
        if reason := unmet_conditions(result) or why_unrepresentative(result):
            return f"{name}: {reason}"
    as_is = [x for x in results.values() if not x.workload.cache_policy.controls_the_start]
    return next((each.message for each in uneven_cache(as_is) if are_interleaved), None)


def uneven_cache(results: Iterable[Result], cached: Sequence[float] = ()) -> list[Notice]:
    """Checks runs that are compared. `cached` has each side's starting share, if known."""
    remedy = "Choose --cache warm or --cache cold."
    if cached and max(cached) - min(cached) > _UNEVEN_SHARES:
        shares = " and ".join(f"{share:.0%}" for share in cached)
        return [Notice(UNEVEN_CACHE, f"The sides started {shares} cached.", remedy)]
    for result in _fetching(results):
        if result.workload.cache_policy.loads:
            remedy = "The data does not stay in memory: use --cache cold."
        finding = (
            "The runs did not all start from the same cache state: what one fetched, the next "
            "found cached, which can hide any difference."
        )
        return [Notice(UNEVEN_CACHE, finding, remedy)]
    return []


def cache_history(results: Sequence[Result]) -> list[Notice]:
    are_different = (
        len({os.path.realpath(x.database.path) for x in results if x.database.size_bytes}) > 1
    )
    if not are_different or all(each.workload.cache_policy.controls_the_start for each in results):
        return []
    finding = "How each file came to be cached can alone move a ratio by a sixth."
    return [Notice("cache-history", finding, "--cache warm loads them all in one way.")]


def uneven_blocks(results: Sequence[Result]) -> list[Notice]:
    """By default a block is 64 records in one format, and maybe thousands in another."""
    workloads = [each.workload for each in results if each.workload.order == "blocks"]
    whole = [each.path for each in workloads if not each.block_size]
    sized = [each for each in workloads if each.block_size and each.path not in whole]
    if not (whole and sized):
        return []
    finding = (
        f"{whole[0]} was shuffled by whole row groups or parts, and {sized[0].path} in blocks of "
        f"{sized[0].block_size:,} records. Larger blocks read faster, but mix less."
    )
    remedy = f"To be fair, time {sized[0].path} alone with a --block-size as large as those."
    return [Notice("uneven-blocks", finding, remedy)]


def _fetching(results: Iterable[Result]) -> Iterator[Result]:
    """Gives the results with a run that warmed the cache for the next."""
    for result in results:
        policy = result.workload.cache_policy
        if policy.evicts or any(each.code == DIRECT_READS for each in result.warnings):
            continue
        for total in (run.summary for run in result.runs):
            if result.workload.loader and (total.cached_fraction or 0) >= FULLY_CACHED:
                continue  # what it fetched was its framework's code
            fetched = (total.disk_bytes or 0) + (
                0 if policy.loads else total.untimed_disk_bytes or 0
            )
            if total.disk_bytes is None and total.cached_fraction is not None:
                if total.cached_fraction < FULLY_CACHED:
                    yield result
            elif fetched > OWN_FETCH_BYTES and is_notable_fetch(
                fetched, bytes_or_a_guess(total.bytes, total.items)
            ):
                yield result


def merged_warnings(results: Mapping[str, Result]) -> list[Notice]:
    """Each code once. A message that is not true of all `results` names its own."""
    by_code: dict[str, dict[str, Notice]] = {}
    for name, result in results.items():
        for notice in result.warnings:
            by_code.setdefault(notice.code, {})[name] = notice
    merged = []
    for notices in by_code.values():
        (name, notice), *others = notices.items()
        subject = f"{name} (like {len(others)} more)" if others else name
        is_true_of_all = list(notices.values()).count(notice) == len(results)
        merged.append(notice if is_true_of_all else notice.about(subject))
    return merged
