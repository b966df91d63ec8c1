"""Makes one result of the records of all runs and ranks."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dbthroughput.measure.plan import Plan
from dbthroughput.measure.record import Record
from dbthroughput.measure.result import (
    DatabaseFacts,
    Host,
    Interval,
    Latency,
    Reader,
    Result,
    Run,
    Stages,
    Summary,
)
from dbthroughput.measure.statistics import by_reader, percentiles, spread, steps
from dbthroughput.measure.workload import Workload
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Message
from dbthroughput.system.limits import cpu_count

_ADDITIVE = (
    *("items", "bytes", "wraps", "seconds", "cpu_seconds", "wait_seconds"),
    *("other_cpu_seconds", "disk_bytes", "untimed_disk_bytes", "major_faults"),
)


def describe_run(plan: Plan, record: Record) -> tuple[DatabaseFacts, Workload]:
    opened = record.workers[0]
    database = DatabaseFacts(
        path=plan.workload.path,
        type=plan.backend.name,
        size_bytes=opened["size_bytes"],
        records=opened["records"],
        locked=opened["locked"],
        verified=opened["verified"],
    )
    return database, replace(plan.workload, engine=opened["engine"])


def pool(plan: Plan, by_run: Sequence[Sequence[Record]]) -> Result:
    """Each run has a record for each rank, and at least one interval."""
    records = [record for ranks in by_run for record in ranks]
    database, workload = describe_run(plan, records[0])
    workers = _workers(records)
    runs = tuple(_run(plan, ranks) for ranks in by_run)
    warnings = {code: each for record in records for code, each in record.warnings.items()}
    if workers[0].get("sampled") is False:
        message = "The run ended before the profiler took a sample. Let it run a second or more."
        warnings["empty-profile"] = Notice("empty-profile", message)
    return Result(
        command=workload.command(plan.team.size),
        database=database,
        workload=workload,
        machine=workers[0]["machine"],
        runs=runs,
        summary=runs[0].summary if len(runs) == 1 else _pooled_summary(runs, records),
        warnings=tuple(warnings.values()),
        code=workers[0].get("code", {}),
        complete=len(runs) == workload.runs and all(record.complete for record in records),
    )


def _workers(records: Sequence[Record]) -> list[Message]:
    return [worker for record in records for worker in record.workers]


def _run(plan: Plan, records: Sequence[Record]) -> Run:
    intervals = sorted(
        (interval for record in records for interval in record.intervals),
        key=lambda interval: (interval.index, interval.worker, interval.thread),
    )
    readers = _readers(plan, records, intervals)
    hosts = _hosts(records, readers)
    phases: dict[str, float] = {}
    for worker in _workers(records):  # they work side by side, so the slowest counts
        for name, seconds in worker["phases"].items():
            phases[name] = max(phases.get(name, 0), seconds)
    return Run(
        phases=phases,
        intervals=tuple(intervals),
        readers=readers,
        hosts=hosts,
        summary=_summary(plan, records, intervals, hosts),
    )


def _readers(
    plan: Plan, records: Sequence[Record], intervals: Sequence[Interval]
) -> tuple[Reader, ...]:
    own_intervals = by_reader(intervals)
    readers = []
    for worker in range(plan.workers):
        for thread in range(plan.workload.threads):
            own = own_intervals.get((worker, thread), [])
            items, seconds = (
                sum(each.items for each in own),
                math.fsum(each.seconds for each in own),
            )
            readers.append(
                Reader(
                    worker=worker,
                    thread=thread,
                    host=records[worker // plan.workload.workers].host,
                    items=items,
                    bytes=sum(each.bytes for each in own),
                    seconds=seconds,
                    cpu_seconds=math.fsum(each.cpu_seconds for each in own),
                    items_per_second=items / seconds if own else 0.0,
                )
            )
    return tuple(readers)


def _hosts(records: Sequence[Record], readers: Sequence[Reader]) -> tuple[Host, ...]:
    hosts = []
    for name in dict.fromkeys(record.host for record in records):
        ranks = [record for record in records if record.host == name]
        own = [reader for reader in readers if reader.host == name]
        items = sum(reader.items for reader in own)
        hosts.append(
            Host(
                name=name,
                readers=len(own),
                cpu_count=cpu_count(
                    len({cpu for worker in _workers(ranks) for cpu in worker["cpus"]}),
                    ranks[0].workers[0]["machine"]["cpu_limit"],
                ),
                items=items,
                bytes=sum(reader.bytes for reader in own),
                share=items / sum(reader.items for reader in readers),
                cached_fraction=ranks[0].cached_fraction,
                disk_bytes=_sum_if_known(rank.fetched("disk_bytes") for rank in ranks),
            )
        )
    return tuple(hosts)


def _summary(
    plan: Plan, records: Sequence[Record], intervals: Sequence[Interval], hosts: Sequence[Host]
) -> Summary:
    def total(name: str) -> int:
        return sum(record.total(name) for record in records)

    workers = _workers(records)
    items, size = sum(host.items for host in hosts), sum(host.bytes for host in hosts)
    busy_seconds = math.fsum(interval.seconds for interval in intervals)
    cpu_seconds = math.fsum(interval.cpu_seconds for interval in intervals)
    # A lone reader's pauses between intervals are pauses that all readers take.
    seconds = (
        busy_seconds if plan.readers == 1 else max(record.until_ns for record in records) / 1e9
    )
    cached = [host.cached_fraction for host in hosts if host.cached_fraction is not None]
    return Summary(
        items=items,
        bytes=size,
        seconds=seconds,
        items_per_second=items / seconds,
        bytes_per_second=size / seconds,
        cpu_seconds=cpu_seconds + total("other_cpu"),
        other_cpu_seconds=float(total("other_cpu")),
        spread=spread(steps(intervals)),
        wraps=min(wraps for record in records for wraps in record.wraps.values()),
        crc32=workers[0]["crc32"] if plan.workload.checksum and records[0].complete else None,
        selected_records=records[0].selected_records,
        wait_seconds=max(0.0, busy_seconds - cpu_seconds),
        cached_fraction=sum(cached) / len(cached) if len(cached) == len(hosts) else None,
        disk_bytes=_sum_if_known(host.disk_bytes for host in hosts),
        untimed_disk_bytes=_sum_if_known(
            record.fetched("untimed_disk_bytes") for record in records
        ),
        major_faults=total("major_faults"),
        peak_memory_bytes=total("peak_memory") + sum(record.key_list_bytes for record in records),
        latency=_latency(workers),
        stages=_stages(records),
    )


def _stages(records: Sequence[Record]) -> Stages:
    by_reader = (stages for record in records for stages in record.stages.values())
    decode, reorder, consumer = (sum(stage) / 1e9 for stage in zip(*by_reader, strict=True))
    busy = math.fsum(interval.seconds for record in records for interval in record.intervals)
    read = max(0.0, busy - decode - reorder - consumer)
    return Stages(read=read, decode=decode, reorder=reorder, consumer=consumer)


def _pooled_summary(runs: Sequence[Run], records: Sequence[Record]) -> Summary:
    parts = [run.summary for run in runs]
    totals = {name: _sum_if_known(getattr(part, name) for part in parts) for name in _ADDITIVE}
    cached = [part.cached_fraction for part in parts if part.cached_fraction is not None]
    return replace(
        parts[0],
        **totals,
        items_per_second=totals["items"] / totals["seconds"],
        bytes_per_second=totals["bytes"] / totals["seconds"],
        spread=spread([step for run in runs for step in steps(run.intervals)]),
        crc32=parts[0].crc32 if len({part.crc32 for part in parts}) == 1 else None,
        cached_fraction=sum(cached) / len(cached) if cached else None,
        peak_memory_bytes=max(part.peak_memory_bytes for part in parts),
        latency=_latency(_workers(records)),
        stages=_stages(records),
    )


def _sum_if_known(counts: Iterable[Any]) -> Any:
    known = list(counts)
    return None if None in known else sum(known)


def _latency(workers: Sequence[Message]) -> Latency | None:
    return percentiles(
        (bucket for worker in workers for bucket in worker.get("latencies", ())),
        max(worker.get("largest_latency", 0) for worker in workers),
    )
