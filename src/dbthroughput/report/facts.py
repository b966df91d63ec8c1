"""What every format for people says of a run, in words."""

from collections.abc import Iterable
from typing import NamedTuple

from dbthroughput.measure.result import DatabaseFacts, Result
from dbthroughput.measure.workload import Workload
from dbthroughput.units import format_bytes, format_rate, format_seconds

_LONGEST_NAME = 200
_PHASE_NAMES = {"warmup": "warm-up"}


class Share(NamedTuple):
    seconds: float
    items: int
    bytes: int


def short_name(path: str, parts: int) -> str:
    """The pattern for thousands of paths can fill a screen."""
    return f"{path[:60]}...{path[-30:]}" if parts > 1 and len(path) > _LONGEST_NAME else path


def setting(database: DatabaseFacts, workload: Workload, readers: int) -> str:
    facts = [database.type, format_bytes(database.size_bytes), f"{workload.engine} engine"]
    if database.parts > 1:
        facts.insert(1, f"{database.parts:,} parts")
    if database.records is not None:
        facts.insert(1, f"{database.records:,} records")
    if database.locked:
        facts.append("under a reader's lock")
    if workload.order != "sequential":
        facts.append(f"{workload.order} order")
    if workload.cache != "as-is":
        facts.append(f"{workload.cache} cache")
    if workload.decode:
        facts.append(f"decoding {workload.decode}")
    if readers > 1:
        facts.append(f"{readers} readers")
    return ", ".join(facts)


def setting_of(result: Result) -> str:
    return setting(result.database, result.workload, len(result.runs[0].readers))


def rate_of(result: Result) -> str:
    total = result.summary
    megabytes = format_rate(total.bytes_per_second / 1e6)
    return f"{format_rate(total.items_per_second)} items/s, {megabytes} MB/s"


def range_of_runs(result: Result) -> str:
    return f"{format_rate(min(result.rates))} to {format_rate(max(result.rates))}"


def gate_outcome(result: Result) -> str | None:
    if result.gate is None or not result.complete:
        return None
    outcome = "passed: at least" if result.gate.passed else "failed: below"
    return f"{outcome} {result.gate.min_rate:,.15g} items/s"


def summary_facts(result: Result) -> dict[str, str]:
    total = result.summary
    lines = {"Rate": rate_of(result)}
    if len(result.runs) > 1:
        lines["Runs"] = f"{len(result.runs)}, from {range_of_runs(result)} items/s"
    if total.spread is not None:
        lines["Spread"] = f"{total.spread:.1%} between intervals"
    if total.latency is not None:
        lines["Latency"] = ", ".join(
            f"{name} {format_seconds(seconds)}" for name, seconds in vars(total.latency).items()
        )
    lines["Read"] = (
        f"{total.items:,} items, {format_bytes(total.bytes)} in {format_seconds(total.seconds)}"
    )
    if stages := stage_shares(result):
        lines["Stages"] = ", ".join(f"{name} {share:.0%}" for name, share in stages.items())
    lines["Wraps"] = f"{total.wraps:,}"
    other = total.other_cpu_seconds or 0
    busy = total.cpu_seconds - other + total.wait_seconds
    elsewhere = f", of which {format_seconds(other)} in other threads" if other else ""
    lines["CPU"] = (
        f"{format_seconds(total.cpu_seconds)}{elsewhere}; "
        f"waiting {total.wait_seconds and total.wait_seconds / busy:.0%} of the time"
    )
    cached = "unknown share" if total.cached_fraction is None else f"{total.cached_fraction:.0%}"
    fetched = "unknown bytes" if total.disk_bytes is None else format_bytes(total.disk_bytes)
    lines["Storage"] = (
        f"{cached} cached at the start; {fetched} fetched, {total.major_faults:,} major faults"
    )
    if total.peak_memory_bytes:
        lines["Memory"] = f"{format_bytes(total.peak_memory_bytes)} at the peak"
    lines["Untimed"] = ", ".join(
        f"{_PHASE_NAMES.get(name, name.replace('_', ' '))} {format_seconds(seconds)}"
        for name, seconds in result.runs[0].phases.items()
    ) + (" (first run)" if len(result.runs) > 1 else "")
    if result.database.verified is not None:
        unverified = "no, so damage can go unseen; inspect --verify looks for it"
        lines["Verified"] = (
            "yes, by the format's checks" if result.database.verified else unverified
        )
    if total.crc32 is not None:
        lines["CRC-32"] = f"{total.crc32} (0x{total.crc32:08x})"
    if outcome := gate_outcome(result):
        lines["Gate"] = outcome
    if not result.complete:
        lines["Status"] = "incomplete: the run was interrupted"
    return lines


def stage_shares(result: Result) -> dict[str, float]:
    """There are none where the run did nothing but read."""
    stages = result.summary.stages
    if stages is None or not result.workload.has_pipeline:
        return {}
    return {name: seconds / stages.total for name, seconds in vars(stages).items() if seconds}


def reader_shares(result: Result) -> dict[str, Share]:
    return _added_up(
        (f"{each.worker}.{each.thread}", Share(each.seconds, each.items, each.bytes))
        for run in result.runs
        for each in run.readers
    )


def host_shares(result: Result) -> dict[str, Share]:
    return _added_up(
        (host.name, Share(run.summary.seconds, host.items, host.bytes))
        for run in result.runs
        for host in run.hosts
    )


def _added_up(shares: Iterable[tuple[str, Share]]) -> dict[str, Share]:
    totals: dict[str, Share] = {}
    for name, share in shares:
        seconds, items, size = totals.get(name, Share(0, 0, 0))
        totals[name] = Share(seconds + share.seconds, items + share.items, size + share.bytes)
    return totals
