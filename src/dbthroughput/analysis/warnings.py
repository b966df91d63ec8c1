"""The warnings that are judged from results. Each has its test, its words and its meaning here.

A test returns the message, with a remedy that suits the command and the options, or None. Its
docstring goes into the reference.
"""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec

from dbthroughput.measure.cache import NOTABLY_CACHED
from dbthroughput.measure.result import (
    FULLY_CACHED,
    OWN_FETCH_BYTES,
    Result,
    bytes_or_a_guess,
    came_from_memory,
    drop_in,
    head_start,
    is_notable_fetch,
)
from dbthroughput.notices import MEANINGS, Notice
from dbthroughput.system.shell import our_command
from dbthroughput.system.usage import ZFS
from dbthroughput.units import format_bytes, format_rate, format_seconds

if TYPE_CHECKING:  # a plain run need not import it
    from dbthroughput.analysis.evidence import Evidence

_HELD_WITHIN, _LEAST_HELD_BYTES = 1.25, 16e6

_LARGE_DATABASE_BYTES = 100e6
_SMALL_COVERAGE = 0.1
_NOTABLE_START = 0.15
_NOTABLY_HELD_UP = 0.08  # beyond that, a change could seem to gain a tenth by sparing our guard
_NOTABLE_HEAD_START = 1.2
_UNSTEADY_SPREAD = 0.2
_AMPLIFICATION = 4
_NOTABLE_FETCH_BYTES = 4e6
_OPENING_FETCH_BYTES = 32e6  # less may be readahead for the first record
_SHORT_INTERVAL_SECONDS = 1e-3
_LATENCY_NEAR_THE_CLOCK = 1e-6

_UNEVEN_SHARES = 0.05


_SCATTERED = 0.5
_TO_READ_MORE = {"compare": "Use --passes 1.", "explain": "Raise --budget."}

Arguments = ParamSpec("Arguments")
CommandName = Literal["run", "compare", "sweep", "explain"]
Check = Callable[[Result, CommandName], Notice | None]

UNMET_CONDITIONS: list[Check] = []  # the run did not go as asked, so it supports no verdict
OF_A_RUN: list[Check] = []
OF_AN_EXPLANATION: list[Callable[["Evidence"], Notice | None]] = []


def warning(
    code: str, *lists: list[Any]
) -> Callable[[Callable[Arguments, str | None]], Callable[Arguments, Notice | None]]:
    """Makes a check of a test, and adds it to those lists."""

    def register(test: Callable[Arguments, str | None]) -> Callable[Arguments, Notice | None]:
        def check(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Notice | None:
            return Notice(code, message) if (message := test(*arguments, **keywords)) else None

        MEANINGS.setdefault(code, test.__doc__ or "")
        for each in lists:
            each.append(check)
        return check

    return register


def warnings_about(result: Result, command: CommandName) -> list[Notice]:
    """Returns the warnings for a result, judging each of its runs alone."""
    runs, found = result.each_run(), []
    for check in OF_A_RUN:
        if same := list(filter(None, (check(run, command) for run in runs))):
            is_of_all = len(same) == len(runs)
            found.append(
                same[0] if is_of_all else same[0].about(f"In {len(same)} of {len(runs)} runs")
            )
    return found


def _to_read_more(command: CommandName) -> str:
    return _TO_READ_MORE.get(command, "Use a longer --duration, or --passes 1.")


@warning("cold-failed", UNMET_CONDITIONS, OF_A_RUN)
def _cold_failed(result: Result, command: CommandName) -> str | None:
    """Over 10% stayed cached, or too little came from storage. The status is 4."""
    if not result.workload.cache_policy.is_cold:
        return None
    cached, file_system = result.summary.cached_fraction or 0, result.machine["file_system"]
    if file_system in ZFS and not _came_past_the_arc(result):
        return (
            "ZFS keeps a cache of its own, and too little was seen to come from storage. "
            "Set primarycache=metadata on the file system, and export and import the pool."
        )
    from_memory = _stayed_in_memory(result)
    if from_memory is None or not (from_memory or cached > NOTABLY_CACHED):
        return None
    sign = f"{cached:.0%} stayed cached" if cached > NOTABLY_CACHED else "Nothing came from storage"
    if file_system in ("tmpfs", "ramfs"):
        return f"{sign}: this file system is memory. Copy the database to the storage in question."
    return f"{sign}, so this run was not cold. Stop other processes that have the database open."


@warning("cold-unconfirmed", UNMET_CONDITIONS, OF_A_RUN)
def _cold_unconfirmed(result: Result, command: CommandName) -> str | None:
    """Whether the run was cold could not be observed. The status is 4."""
    if not result.workload.cache_policy.is_cold or _stayed_in_memory(result) is not None:
        return None
    return (
        "Neither the cached share nor the bytes fetched can be observed here, so this run may not "
        "have been cold. Only local files are evicted: empty any other cache yourself."
    )


def _stayed_in_memory(result: Result) -> bool | None:
    """Returns whether the run fetched nothing notable from storage, or None if unknown."""
    # Where the bytes are counted, a major fault is no proof: it may be served from memory too.
    if (fetched := result.summary.disk_bytes) is None:
        return came_from_memory(result.summary)
    read = bytes_or_a_guess(result.summary.bytes, result.summary.items)
    return not is_notable_fetch(fetched, min(read, result.database.allocated_bytes or read))


def _came_past_the_arc(result: Result) -> bool:
    """Returns whether most of the bytes came from the disk, and not from ZFS's own cache."""
    # The page cache says nothing of that cache. ZFS's compression shows in the room on disk.
    total, size, room = result.summary, result.database.size_bytes, result.database.allocated_bytes
    read = min(bytes_or_a_guess(total.bytes, total.items), size or 0)
    return (total.disk_bytes or 0) > read * min(1, (room or size or 0) / (size or 1)) / 2


@warning("warm-failed", UNMET_CONDITIONS, OF_A_RUN)
def _not_warm(result: Result, command: CommandName) -> str | None:
    """At most 90% stayed cached. The status is 4."""
    cached = result.summary.cached_fraction
    if not result.workload.cache_policy.loads or cached is None or cached > 1 - NOTABLY_CACHED:
        return None
    return (
        f"Only {cached:.0%} stayed cached, so this run was not warm. Memory is short, or the file "
        "system forgets a file when it is opened again. Use --cache cold."
    )


@warning("cache-not-held", UNMET_CONDITIONS, OF_A_RUN)
def _not_held(result: Result, command: CommandName) -> str | None:
    """A held cache was over a quarter larger, or a fifth smaller, than asked. The status is 4."""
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
    return f"{finding} {cause}"


@warning("read-while-paused", UNMET_CONDITIONS, OF_A_RUN)
def _read_while_paused(result: Result, command: CommandName) -> str | None:
    """A loader's threads read on while the clock stood still to trim the cache. The status is 4."""
    total = result.summary
    notable = max(OWN_FETCH_BYTES, (total.disk_bytes or 0) / 10)
    if not result.workload.cache_policy.holds or (total.paused_disk_bytes or 0) <= notable:
        return None
    return (
        "Threads went on reading while the clock stood still to trim the cache, so this rate is "
        "too high. Leave --cache out, and limit the memory of a container instead."
    )


@warning("slowed-by-guard", UNMET_CONDITIONS, OF_A_RUN)
def _slowed_by_guard(result: Result, command: CommandName) -> str | None:
    """Keeping a job's files paused it for over 8% of the time. The status is 4."""
    if (share := result.summary.held_up or 0) <= _NOTABLY_HELD_UP:
        return None
    return (
        f"The job changes files so often that keeping the old ones paused it for {share:.0%} of "
        "the time, so these figures are not its own. Use watch, or in a copy of your files that "
        "you can spare, give --keep-writes."
    )


@warning("profiled", OF_A_RUN)
def _profiled(result: Result, command: CommandName) -> str | None:
    """The profiler slowed the run."""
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
    return f"{finding} For a true rate, leave the profile out."


@warning("checksum", OF_A_RUN)
def _checksummed(result: Result, command: CommandName) -> str | None:
    """Computing the CRC-32 slowed the run."""
    if not result.workload.checksum:
        return None
    return "Computing the CRC-32 slowed this run. For a true rate, leave --checksum out."


@warning("latency-overhead", OF_A_RUN)
def _latency_overhead(result: Result, command: CommandName) -> str | None:
    """Timing reads of under a microsecond slowed them."""
    latency = result.summary.latency
    if latency is None or latency.p50 >= _LATENCY_NEAR_THE_CLOCK:
        return None
    return "Timing each of such quick reads slowed them. For a true rate, leave --latency out."


@warning("early-in-pass", OF_A_RUN)
def early_in_pass(result: Result, command: CommandName) -> str | None:
    """Under a held cache, only the fast start of a shuffled pass was read. It passes no gate."""
    total, workload = result.summary, result.workload
    is_shuffled = result.is_shuffled and workload.order not in ("random", "zipf")
    # Where readahead fills the cache, it is as useful at the end of a pass as at the start.
    is_amplified = (total.disk_bytes or 0) > 2 * (total.bytes or math.inf)
    if total.wraps or is_amplified or workload.direct or not is_shuffled or came_from_memory(total):
        return None
    if (factor := head_start(total.held_fraction)) < _NOTABLE_HEAD_START:
        return None
    return (
        "This read only the start of a pass, when a held cache is most useful. A whole pass may "
        f"take up to {factor:.1f} times as long for each item. "
        + _to_read_more("explain" if command == "explain" else "compare")
    )


@warning("warmed-by-listing", OF_A_RUN)
def _warmed_by_listing(result: Result, command: CommandName) -> str | None:
    """Under `--cache as-is`, an untimed step fetched a notable part of the data."""
    workload, total = result.workload, result.summary
    size, listed = result.database.size_bytes or 0, total.selected_records is not None
    fetched = min(size, total.untimed_disk_bytes or 0)  # any more was a library's own code
    least = OWN_FETCH_BYTES if listed else _OPENING_FETCH_BYTES
    notable = max(least, NOTABLY_CACHED * min(size, total.bytes or math.inf))
    is_chosen = workload.cache_policy.controls_the_start or workload.warmup
    if is_chosen or workload.direct or fetched < notable:
        return None
    step = "Listing keys" if listed else "Opening"
    return (
        f"{step} fetched {format_bytes(fetched)}, so the run found the cache warmer than it was. "
        "Choose --cache cold or --cache warm."
    )


@warning("fits-in-cache", OF_A_RUN)
def _fits_in_cache(result: Result, command: CommandName) -> str | None:
    """At most 1% of the bytes came from storage, so the run measured memory."""
    if not result.workload.cache_policy.leaves_source_open or not came_from_memory(result.summary):
        return None
    signs = {None: "The data was cached", 0: "Nothing came from storage"}
    sign = signs.get(result.summary.disk_bytes, "Under 1% came from storage")
    return f"{sign}: this measured memory. To time storage, use --cache cold."


@warning("read-amplification", OF_A_RUN)
def _read_amplification(result: Result, command: CommandName) -> str | None:
    """Storage gave at least 4 times the bytes read, and at least 4 MB."""
    total, workload, fetched = result.summary, result.workload, result.summary.disk_bytes or 0
    if total.bytes is None or fetched < max(_NOTABLE_FETCH_BYTES, _AMPLIFICATION * total.bytes):
        return None
    if workload.direct:
        remedy = "Whole blocks of 4 KiB are fetched for each record."
    elif result.fits_in_memory and not (total.wraps or workload.cache_policy.holds):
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
    return finding if command == "explain" else f"{finding} {remedy}"  # which tries the remedies


@warning("partial-coverage", OF_A_RUN)
def _partial_coverage(result: Result, command: CommandName) -> str | None:
    """The run read under 10% of a database of 100 MB or more."""
    total, database = result.summary, result.database
    size = database.size_bytes or 0
    if size < _LARGE_DATABASE_BYTES or total.wraps or result.in_stretches or not result.complete:
        return None
    if command == "compare" and result.covers_the_data:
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
    return f"{finding} {_to_read_more(command)}"


@warning("slow-start", OF_A_RUN)
def slow_start(result: Result, command: CommandName) -> str | None:
    """The wait for a first batch weighs more in the run than in a whole pass. It passes no gate."""
    total = result.summary
    if total.first_batch_seconds is None or total.wraps or not result.complete:
        return None
    share = total.first_batch_seconds / total.seconds
    if share < _NOTABLE_START or result.starts_after_first_batch or result.workload.is_steady:
        return None
    return (
        f"The wait for the first batch took {share:.0%} of this run, which is more than it would "
        f"of a whole pass. {_to_read_more(command)}"
    )


@warning("oversubscribed", OF_A_RUN)
def _oversubscribed(result: Result, command: CommandName) -> str | None:
    """A host had more readers than CPUs, or than its container allows."""
    limit = result.machine.get("cpu_limit")
    for host in result.runs[0].hosts:
        if limit and limit < min(host.readers, host.cpu_count + 1):
            finding = f"The container allows {limit:g} CPUs, which throttles busy readers."
            fewer = ", or use fewer --workers or --threads" if host.readers > 1 else ""
            return f"{finding} Raise its limit{fewer if command != 'explain' else ''}."
        if host.readers > host.cpu_count:
            finding = f"{host.readers} readers shared {host.cpu_count} CPUs."
            remedy = "Unless they wait for storage, use fewer --workers or --threads."
            return finding if command == "explain" else f"{finding} {remedy}"
    return None


@warning("short-intervals", OF_A_RUN)
def _short_intervals(result: Result, command: CommandName) -> str | None:
    """Intervals took under 1 ms on average."""
    mean = _mean_interval(result)
    if mean >= _SHORT_INTERVAL_SECONDS or not result.workload.has_length:
        return None
    remedy = "Run for longer." if result.runs[0].intervals[-1].index == 0 else "Make them longer."
    return f"Intervals of {format_seconds(mean)} are too short to time well. {remedy}"


@warning("rate-dropped", OF_A_RUN)
def _rate_dropped(result: Result, command: CommandName) -> str | None:
    """The rate fell below 60% of what it had been, and stayed there."""
    if not (_should_be_steady(result, command) and (drop := drop_in(result))):
        return None
    return (
        f"After {format_seconds(drop.seconds)} and {drop.items:,} items, the rate fell from "
        f"{format_rate(drop.before)} to {format_rate(drop.after)} items/s and stayed down. The "
        "cached part may have ended, or records grown: compare --cache warm and cold."
    )


@warning("unsteady", OF_A_RUN)
def _unsteady(result: Result, command: CommandName) -> str | None:
    """The intervals' rates differ by over 20%."""
    workload, spread = result.workload, result.summary.spread or 0
    if spread <= _UNSTEADY_SPREAD or not _should_be_steady(result, command) or drop_in(result):
        return None
    if workload.cache_policy.evicts:
        remedy = "What is cached changes as a pass goes on, so compare whole --passes."
    else:
        is_warm = workload.warmup or workload.source  # which starts each pass anew
        other = "use longer intervals" if is_warm else "add --warmup 1s"
        remedy = f"Stop other work on the machine, or {other}."
    return f"Intervals differ by {spread:.0%}. {remedy}"


def _mean_interval(result: Result) -> float:
    return sum(each.seconds for each in result.runs[0].intervals) / len(result.runs[0].intervals)


def _should_be_steady(result: Result, command: CommandName) -> bool:
    """Returns whether to warn of noise. Commands that compare runs allow for it themselves."""
    is_own_run = command == "run" and result.workload.has_length
    return is_own_run and _mean_interval(result) >= _SHORT_INTERVAL_SECONDS


@warning("uneven-cache")
def uneven_cache(results: Iterable[Result], cached: Sequence[float] = ()) -> str | None:
    """Runs that are compared did not start from the same cache state."""
    remedy = "Choose --cache warm or --cache cold."
    if cached and max(cached) - min(cached) > _UNEVEN_SHARES:
        return f"The sides started {' and '.join(f'{x:.0%}' for x in cached)} cached. {remedy}"
    if not (result := next(_fetching(results), None)):
        return None
    if result.workload.cache_policy.loads:
        remedy = "The data does not stay in memory: use --cache cold."
    return (
        "The runs did not all start from the same cache state: what one fetched, the next found "
        f"cached, which can hide any difference. {remedy}"
    )


@warning("cache-history")
def cache_history(results: Sequence[Result]) -> str | None:
    paths = {os.path.realpath(x.database.path) for x in results if x.database.size_bytes}
    if len(paths) < 2 or not left_as_is(results):
        return None
    return (
        "How each file came to be cached can alone move a ratio by a sixth. --cache warm loads "
        "them all in one way."
    )


@warning("uneven-blocks")
def uneven_blocks(results: Sequence[Result]) -> str | None:
    """One side shuffled whole row groups or compressed parts, and another smaller blocks."""
    workloads = [each.workload for each in results if each.workload.order == "blocks"]
    whole = [each.path for each in workloads if not each.block_size]
    sized = [each for each in workloads if each.block_size and each.path not in whole]
    if not (whole and sized):
        return None
    return (
        f"{whole[0]} was shuffled by whole row groups or parts, and {sized[0].path} in blocks of "
        f"{sized[0].block_size:,} records. Larger blocks read faster, but mix less. To be fair, "
        f"time {sized[0].path} alone with a --block-size as large as those."
    )


@warning("same-code")
def same_code(old: Result, new: Result) -> str | None:
    """Two environments loaded your function from one file, so only their libraries differ."""
    shared = sorted(file for option, file in old.code.items() if new.code.get(option) == file)
    if old.workload.python == new.workload.python or not shared:
        return None
    return (
        f"Both sides ran {shared[0]}, so a change in it cannot show. To compare two versions of "
        "it, install each in its side's environment, not as editable, and name it as a module."
    )


@warning("unpaired")
def recorded_apart() -> str:
    """Saved results were compared, so a change cannot be told from the machine's drift."""
    return (
        "These runs were recorded apart, so a drift of the machine looks just like a change. To "
        "rule that out, compare the two databases or environments directly."
    )


@warning("few-runs")
def few_runs(results: Sequence[Result]) -> str | None:
    """A sweep has too few runs to tell any difference from noise."""
    from dbthroughput.analysis.estimates import FEWEST_FOR_AN_INTERVAL  # a plain run needs none

    if len(results) < 2 or min(len(each.runs) for each in results) >= FEWEST_FOR_AN_INTERVAL:
        return None
    return "With so few runs, no difference can be told from noise. Use --runs 5 or more."


@warning("larger-than-memory", OF_AN_EXPLANATION)
def _larger_than_memory(evidence: "Evidence") -> str | None:
    """The data does not fit in memory, so a warm result cannot last."""
    result = evidence.result
    size, memory = result.database.size_bytes or 0, result.machine.get("memory_bytes") or 0
    if not size > memory > 0 or result.workload.cache_policy.holds:
        return None
    return (
        f"The database has {format_bytes(size)} and the memory {format_bytes(memory)}, so a real "
        "job fetches part of it from storage in every pass. "
        f"--cache {max(1, memory // 2 // 10**6)}MB shows that, with half the memory."
    )


@warning("scattered", OF_AN_EXPLANATION)
def _scattered(evidence: "Evidence") -> str | None:
    """Most steps in an LMDB's key order jump on disk, as after writing keys at random."""
    if (scatter := evidence.scatter or 0) <= _SCATTERED:
        return None
    database = evidence.result.database
    copying = our_command("convert", [database.path, "NEW"], ["--to-type", database.type])
    return (
        f"Key order is far from disk order: {scatter:.0%} of the steps between keys jump, so even "
        f"a sequential read from storage is a random one. A copy is in order: {copying}"
    )


@warning("uneven-cache", OF_AN_EXPLANATION)
def _warms_itself(evidence: "Evidence") -> str | None:
    if not evidence.warms_itself:
        return None
    return (
        "Part of the data came from storage, and each experiment leaves more of it cached. For "
        "advice from one state, give --cache cold, warm, or a size such as 10%."
    )


def left_as_is(results: Iterable[Result]) -> list[Result]:
    """Returns the results that started from whatever was cached."""
    return [
        x for x in results if not (x.workload.cache_policy.controls_the_start or x.summary.remote)
    ]


def _fetching(results: Iterable[Result]) -> Iterator[Result]:
    """Yields the results with a run that warmed the cache for the next."""
    for result in results:
        policy = result.workload.cache_policy
        if policy.evicts or result.database.reads_directly or result.summary.remote:
            continue
        for total in (run.summary for run in result.runs):
            if result.workload.source and (total.cached_fraction or 0) >= FULLY_CACHED:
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
    """Returns one warning for each code, which names its results unless it holds for all."""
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
