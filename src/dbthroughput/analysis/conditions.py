"""Whether a run got the cache that it was asked for. If not, its number answers nothing."""

import math

from dbthroughput.measure.cache import NOTABLY_CACHED
from dbthroughput.measure.result import (
    OWN_FETCH_BYTES,
    Result,
    bytes_or_a_guess,
    came_from_memory,
    is_notable_fetch,
)
from dbthroughput.notice import Notice
from dbthroughput.system.usage import ZFS
from dbthroughput.units import format_bytes

_HELD_WITHIN, _LEAST_HELD_BYTES = 1.25, 16e6


def unmet_conditions(result: Result) -> str | None:
    """Says how a run did not get the cache that it was asked for."""
    notices = (check(run) for run in result.each_run() for check in CHECKS)
    return next((notice.message for notice in notices if notice), None)


def _not_cold(result: Result) -> Notice | None:
    if not result.workload.cache_policy.is_cold:
        return None
    cached, from_memory = result.summary.cached_fraction or 0, came_from_memory(result.summary)
    if result.machine["file_system"] in ZFS and not _came_past_the_arc(result):
        finding = "ZFS keeps a cache of its own, and too little was seen to come from storage."
        remedy = "Set primarycache=metadata on the file system, and export and import the pool."
        return Notice("cold-failed", finding, remedy)
    if (fetched := result.summary.disk_bytes) is not None:  # a fault may be served from memory too
        read = bytes_or_a_guess(result.summary.bytes, result.summary.items)
        from_memory = not is_notable_fetch(
            fetched, min(read, result.database.allocated_bytes or read)
        )
    if from_memory is None:
        return Notice(
            "cold-unconfirmed",
            "Neither the cached share nor the bytes fetched can be observed here, so this run may "
            "not have been cold.",
            "Only local files are evicted: empty any other cache yourself.",
        )
    if cached <= NOTABLY_CACHED and not from_memory:
        return None
    sign = f"{cached:.0%} stayed cached" if cached > NOTABLY_CACHED else "Nothing came from storage"
    if result.machine["file_system"] in ("tmpfs", "ramfs"):
        remedy = "Copy the database to the storage in question."
        return Notice("cold-failed", f"{sign}: this file system is memory.", remedy)
    remedy = "Stop other processes that have the database open."
    return Notice("cold-failed", f"{sign}, so this run was not cold.", remedy)


def _came_past_the_arc(result: Result) -> bool:
    """The page cache says nothing of ZFS's own. Its compression shows in the room on disk."""
    total, size, room = result.summary, result.database.size_bytes, result.database.allocated_bytes
    read = min(bytes_or_a_guess(total.bytes, total.items), size or 0)
    return (total.disk_bytes or 0) > read * min(1, (room or size or 0) / (size or 1)) / 2


def _not_warm(result: Result) -> Notice | None:
    cached = result.summary.cached_fraction
    if not result.workload.cache_policy.loads or cached is None or cached > 1 - NOTABLY_CACHED:
        return None
    finding = (
        f"Only {cached:.0%} stayed cached, so this run was not warm. Memory is short, or the file "
        "system forgets a file when it is opened again."
    )
    return Notice("warm-failed", finding, "Use --cache cold.")


def _not_held(result: Result) -> Notice | None:
    held, share = result.summary.held_bytes, result.summary.held_fraction
    if held is None or share is None:
        return None
    wanted = result.workload.cache_policy.held_size(held / share if share else math.inf)
    if 1 / _HELD_WITHIN <= held / wanted <= _HELD_WITHIN:
        return None
    if held < wanted:
        cause = "Memory is short, or the file system forgets a file when it is opened again."
    elif result.machine["file_system"] in ("tmpfs", "ramfs"):
        cause = "This file system is memory: copy the data to the storage in question."
    elif held < _LEAST_HELD_BYTES:
        cause = "Reading fetches more than that at once: hold more."
    elif result.data_loader and result.data_loader.num_workers:
        cause = (
            "The loader's workers read on until they are frozen, and keep their pages unless they "
            "were forked: hold more, or try --dataloader num_workers=0."
        )
    else:
        cause = (
            "Either another process has the data mapped, or the storage sped up suddenly between "
            "two trims: stop that process, or run again."
        )
    finding = f"The cache held {format_bytes(held)} ({share:.0%}), and not {result.workload.cache}."
    return Notice("cache-not-held", finding, cause)


def _read_while_paused(result: Result) -> Notice | None:
    total = result.summary
    notable = max(OWN_FETCH_BYTES, (total.disk_bytes or 0) / 10)
    if not result.workload.cache_policy.holds or (total.paused_disk_bytes or 0) <= notable:
        return None
    return Notice(
        "read-while-paused",
        "Threads went on reading while the clock stood still to trim the cache, so this rate is "
        "too high.",
        "Leave --cache out, and limit the memory of a container instead.",
    )


CHECKS = _not_cold, _not_warm, _not_held, _read_while_paused
