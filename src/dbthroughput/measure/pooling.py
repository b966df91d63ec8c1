"""Makes one result of the logs of all runs and ranks."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import product, starmap, zip_longest
from typing import Any

from msgspec.structs import replace

from dbthroughput import notices
from dbthroughput.measure.messages import Finished
from dbthroughput.measure.options import command_of
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.result import (
    DatabaseFacts,
    Host,
    Interval,
    Latency,
    Reader,
    Remote,
    Result,
    Run,
    Stages,
    Summary,
    by_reader,
    percentiles,
    spread,
    steps,
)
from dbthroughput.measure.run_log import RunLog, driver_totals
from dbthroughput.measure.workload import ENOUGH_PASSES, SELECTING, Workload
from dbthroughput.storage.traffic import Traffic
from dbthroughput.system.machine import cpu_count

_ADDITIVE = (
    *("items", "bytes", "wraps", "seconds", "cpu_seconds", "wait_seconds"),
    *("other_cpu_seconds", "disk_bytes", "untimed_disk_bytes", "major_faults", "paused_disk_bytes"),
)


def describe_run(plan: Plan, log: RunLog) -> tuple[DatabaseFacts, Workload]:
    opened, dataset = log.opened[0], plan.dataset
    database = DatabaseFacts(
        path=plan.files.name,
        type=dataset.backend.name if dataset else "unknown",
        size_bytes=opened.size_bytes,
        records=opened.records,
        locked=opened.locked,
        verified=opened.verified,
        parts=max(1, len((dataset or plan.files).parts)),
        allocated_bytes=opened.allocated_bytes,
        missing=tuple(opened.missing or (dataset.missing if dataset else ())),
        missing_parts=dataset.missing_parts if dataset else 0,
        reads_directly=opened.reads_directly,
    )
    return database, plan.workload.replace(engine=opened.engine)


def pool(plan: Plan, by_run: Sequence[Sequence[RunLog]]) -> Result:
    """Returns the result of runs that each have a log for each rank, and some interval."""
    logs = [log for ranks in by_run for log in ranks]
    database, workload = describe_run(plan, logs[0])
    runs = tuple(_run(plan, ranks) for ranks in by_run)
    warnings = list({code: each for log in logs for code, each in log.warnings.items()}.values())
    if logs[0].empty_profile:
        warnings.append(notices.EMPTY_PROFILE)
    database = replace(database, records=_records_read(plan, logs, runs[0]) or database.records)
    commit = next(filter(None, (each.commit for each in _finished(logs))), (None, None))
    job = logs[0].opened[0].job
    return Result(
        command=command_of(workload, plan.group.size),
        database=database,
        workload=workload,
        machine=logs[0].opened[0].machine,
        runs=runs,
        summary=runs[0].summary if len(runs) == 1 else _pooled_summary(plan, runs, logs),
        warnings=tuple(warnings),
        code={name: file for each in _finished(logs) for name, file in each.code.items()},
        job_loader=f"{job.file}:{job.line}" if job and workload.job else None,
        data_loader=logs[0].opened[0].data_loader,
        created=time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(logs[0].started)),
        load_average=round(logs[0].load_average, 2),
        commit=commit[0],
        commit_modified=commit[1],
        needs_no_pass=any(each.needs_no_pass for each in _finished(logs)),
        in_stretches=plan.stretches is not None,
        complete=len(runs) == workload.runs and all(log.complete for log in logs),
    )


def _records_read(plan: Plan, logs: Sequence[RunLog], run: Run) -> int | None:
    """Returns the count of a whole pass. A header's count may include what is no record."""
    workload, total = plan.workload, run.summary
    if workload.changed([*SELECTING, "decode"]) or logs[0].opened[0].records is None:
        return None
    is_whole = workload.passes == total.wraps and all(log.complete for log in logs)
    return total.selected_records or (total.items // total.wraps if is_whole else None)


def _finished(logs: Sequence[RunLog]) -> list[Finished]:
    return [each for log in logs for each in log.finished.values()]


def _run(plan: Plan, logs: Sequence[RunLog]) -> Run:
    intervals = sorted(
        (interval for log in logs for interval in log.intervals),
        key=lambda interval: (interval.index, interval.worker, interval.thread),
    )
    readers = _readers(plan, logs, intervals)
    hosts = _hosts(logs, readers)
    phases = dict.fromkeys(name for log in logs for name in log.phases)
    return Run(
        phases={name: max(log.phases.get(name, 0) for log in logs) for name in phases},
        intervals=tuple(intervals),
        readers=readers,
        hosts=hosts,
        summary=_summary(plan, logs, intervals, hosts),
    )


def _readers(
    plan: Plan, logs: Sequence[RunLog], intervals: Sequence[Interval]
) -> tuple[Reader, ...]:
    own_intervals = by_reader(intervals)

    def reader(worker: int, thread: int) -> Reader:
        own = own_intervals.get((worker, thread), [])
        items, seconds = sum(x.items for x in own), math.fsum(x.seconds for x in own)
        return Reader(
            worker=worker,
            thread=thread,
            host=logs[worker // plan.workload.workers].host,
            items=items,
            bytes=_sum_if_known(each.bytes for each in own),
            seconds=seconds,
            cpu_seconds=math.fsum(each.cpu_seconds for each in own),
            items_per_second=items / seconds if own else 0.0,
        )

    return tuple(starmap(reader, product(range(plan.workers), range(plan.workload.threads))))


def _hosts(logs: Sequence[RunLog], readers: Sequence[Reader]) -> tuple[Host, ...]:
    def host(name: str) -> Host:
        ranks = [log for log in logs if log.host == name]
        own = [reader for reader in readers if reader.host == name]
        items = sum(reader.items for reader in own)
        cpus = {cpu for rank in ranks for opened in rank.opened.values() for cpu in opened.cpus}
        return Host(
            name=name,
            readers=len(own),
            cpu_count=cpu_count(len(cpus), ranks[0].opened[0].machine["cpu_limit"]),
            items=items,
            bytes=_sum_if_known(reader.bytes for reader in own),
            share=items / sum(reader.items for reader in readers),
            cached_fraction=ranks[0].cached_fraction,
            disk_bytes=_sum_if_known(rank.if_counted(rank.counters.disk_bytes) for rank in ranks),
        )

    return tuple(map(host, dict.fromkeys(log.host for log in logs)))


def _summary(
    plan: Plan, logs: Sequence[RunLog], intervals: Sequence[Interval], hosts: Sequence[Host]
) -> Summary:
    items, size = sum(host.items for host in hosts), _sum_if_known(host.bytes for host in hosts)
    busy_seconds = math.fsum(interval.seconds for interval in intervals)
    cpu_seconds = math.fsum(interval.cpu_seconds for interval in intervals)
    other_cpu_seconds = math.fsum(log.counters.other_cpu_seconds for log in logs)
    # A lone reader's pauses between intervals stop everything, unless something works meanwhile.
    is_alone = plan.readers == 1 and not plan.workload.step_time
    seconds = busy_seconds if is_alone else max(log.until_ns for log in logs) / 1e9
    cached = [host.cached_fraction for host in hosts if host.cached_fraction is not None]
    untimed = (log.if_counted(log.counters.untimed_disk_bytes) for log in logs)
    key_lists = sum(log.key_list_bytes for log in logs)
    total = Summary(
        items=items,
        bytes=size,
        seconds=seconds,
        items_per_second=items / seconds,
        bytes_per_second=size and size / seconds,
        cpu_seconds=cpu_seconds + other_cpu_seconds,
        other_cpu_seconds=other_cpu_seconds,
        spread=spread(steps(intervals)),
        wraps=0
        if logs[0].skips_records
        else min(x.wraps for log in logs for x in log.totals.values()),
        crc32=logs[0].finished[0].crc32 if plan.workload.checksum and logs[0].complete else None,
        selected_records=logs[0].selected_records,
        wait_seconds=max(0.0, busy_seconds - cpu_seconds),
        cached_fraction=sum(cached) / len(cached) if len(cached) == len(hosts) else None,
        disk_bytes=_sum_if_known(host.disk_bytes for host in hosts),
        untimed_disk_bytes=_sum_if_known(untimed),
        paused_disk_bytes=_sum_if_known(x.if_counted(x.counters.paused_disk_bytes) for x in logs),
        major_faults=sum(log.counters.major_faults for log in logs),
        peak_memory_bytes=sum(each.peak_memory for each in _finished(logs)) + key_lists,
        latency=_latency(logs),
        stages=_stages(logs),
        remote=remote_of(plan, logs),
        **_of_batches(plan, logs),
        **_of_held_cache(logs),
    )
    return _with_epoch(plan, logs, total)


def remote_of(plan: Plan, logs: Sequence[RunLog]) -> Remote | None:
    if not (
        pairs := [each.traffic for log in logs for each in log.rounds.values() if each.traffic]
    ):
        return None
    timed, whole = (sum(each, Traffic()) for each in zip(*pairs, strict=True))
    untimed = whole - timed + ((plan.dataset and plan.dataset.search) or Traffic())
    return Remote(
        requests=timed.requests,
        retries=timed.retries,
        bytes=timed.bytes,
        first_byte_seconds=timed.first_byte_ns / 1e9 / timed.answers if timed.answers else None,
        untimed_requests=untimed.requests,
        untimed_bytes=untimed.bytes,
    )


def _of_held_cache(logs: Sequence[RunLog]) -> dict[str, Any]:
    rounds = [each for log in logs for each in log.held]
    if not (whole := sum(each.nanoseconds for each in rounds)):
        return {}
    held = sum(each.nanoseconds * each.cached_bytes for each in rounds) / whole
    return {"held_bytes": round(held), "held_fraction": held / rounds[0].data_bytes}


def _with_epoch(plan: Plan, logs: Sequence[RunLog], total: Summary) -> Summary:
    workload, opened = plan.workload, logs[0].opened[0]
    count: float | None = total.selected_records
    passes = [each.pass_seconds or 0 for log in logs for each in log.totals.values()]
    runs = len(logs) // plan.group.size
    if runs <= total.wraps < runs * ENOUGH_PASSES and all(passes) and not workload.passes:
        by_run = (
            passes[x * len(passes) // runs : (x + 1) * len(passes) // runs] for x in range(runs)
        )
        return replace(total, epoch_seconds=sum(map(max, by_run)) / runs)
    if workload.passes and total.wraps and all(log.complete for log in logs):
        count = total.items / total.wraps
    elif opened.data_loader and opened.data_loader.batches and total.batches:
        count = plan.workers * opened.data_loader.batches * total.items / total.batches
        if not (total.wraps or workload.is_steady) and (first := total.first_batch_seconds):
            steady = max(0, total.seconds - runs * first) / total.items  # it comes once in a pass
            return replace(total, epoch_seconds=first + count * steady)
    elif workload.source:
        count = total.items / total.wraps if total.wraps >= ENOUGH_PASSES else None
    elif not workload.changed(SELECTING):
        count = count or opened.records
    return replace(total, epoch_seconds=count / total.items_per_second if count else None)


def _of_batches(plan: Plan, logs: Sequence[RunLog]) -> dict[str, Any]:
    """Returns the summary's fields for a loader and for an accelerator."""
    tally, runs = driver_totals(logs), len(logs) // plan.group.size
    stepping = tally.steps * (plan.workload.step_time or 0) + tally.busy_ns / 1e9
    whole = sum(each.seconds for log in logs for each in log.intervals)
    items = sum(each.items for log in logs for each in log.intervals)
    starved_ns = tally.starved_ns
    if plan.group.size > 1 and not plan.workload.mlperf:
        starved_ns = max(starved_ns, plan.workers * _longest_waits(logs, plan.group.size))
    # Each accelerator's first batch shows nothing, since the wait for it is left out.
    is_known = tally.steps > plan.workers * runs
    return {
        "batches": tally.batches or None,
        "first_batch_seconds": tally.first_batch_ns / 1e9 / tally.first_batches
        if tally.first_batches
        else None,
        "utilisation": stepping / (stepping + starved_ns / 1e9) if is_known else None,
        "waiting": min(1, tally.waited_ns / 1e9 / whole) if plan.workload.source else None,
        "held_up": tally.held_up_ns / 1e9 / whole if tally.held_up_ns else None,
        "ceiling": plan.workers * items / tally.replayed_ns * 1e9 if tally.replayed_ns else None,
    }


def _longest_waits(logs: Sequence[RunLog], ranks: int) -> int:
    """Returns the sum of each step's longest wait in any rank, since ranks do not meet."""
    waits = [log.finished[0].waits if 0 in log.finished else [] for log in logs]
    by_run = (waits[first : first + ranks] for first in range(0, len(waits), ranks))
    return sum(max(step) for run in by_run for step in zip_longest(*run, fillvalue=0))


def _stages(logs: Sequence[RunLog]) -> Stages:
    tally = driver_totals(logs)
    decode = tally.decode_ns / 1e9
    reorder = tally.reorder_ns / 1e9
    consumer = tally.consumer_ns / 1e9
    busy = math.fsum(interval.seconds for log in logs for interval in log.intervals)
    read = max(0.0, busy - decode - reorder - consumer)
    return Stages(read=read, decode=decode, reorder=reorder, consumer=consumer)


def _pooled_summary(plan: Plan, runs: Sequence[Run], logs: Sequence[RunLog]) -> Summary:
    parts = [run.summary for run in runs]
    totals = {name: _sum_if_known(getattr(part, name) for part in parts) for name in _ADDITIVE}
    cached = [part.cached_fraction for part in parts if part.cached_fraction is not None]
    total = replace(
        parts[0],
        **totals,
        items_per_second=totals["items"] / totals["seconds"],
        bytes_per_second=totals["bytes"] and totals["bytes"] / totals["seconds"],
        spread=spread([step for run in runs for step in steps(run.intervals)]),
        crc32=parts[0].crc32 if len({part.crc32 for part in parts}) == 1 else None,
        cached_fraction=sum(cached) / len(cached) if cached else None,
        peak_memory_bytes=max(part.peak_memory_bytes for part in parts),
        latency=_latency(logs),
        stages=_stages(logs),
        remote=remote_of(plan, logs),
        **_of_batches(plan, logs),
        **_of_held_cache(logs),
    )
    return _with_epoch(plan, logs, total)


def _sum_if_known(counts: Iterable[Any]) -> Any:
    known = list(counts)
    return None if None in known else sum(known)


def _latency(logs: Sequence[RunLog]) -> Latency | None:
    workers = _finished(logs)
    largest = max((worker.largest_latency for worker in workers), default=0)
    return percentiles((bucket for worker in workers for bucket in worker.latencies), largest)


def pool_runs(plan: Plan, logs: Sequence[RunLog]) -> Result:
    """Pools runs of one rank. Of two limits, its workload names the one that ended them."""
    if plan.workload.passes and plan.workload.duration:
        is_whole = all(each.wraps for log in logs for each in log.totals.values())
        plan = plan.with_options(duration=None) if is_whole else plan.with_options(passes=None)
    return pool(plan.with_options(runs=len(logs)), [[log] for log in logs])
