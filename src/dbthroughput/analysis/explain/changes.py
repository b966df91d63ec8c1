"""The few changes to a workload that could make it faster."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.backends.format import BackendOption
from dbthroughput.measure.workload import (
    BACKEND_FLAGS,
    MAX_READERS,
    MAX_WORKERS,
    USUAL_PREFETCH,
    Workload,
)
from dbthroughput.system.shell import shell_command

_MOST_WORKERS = 32
_WORTH_CHANGING = 0.05


class Change(NamedTuple):
    label: str
    family: str  # of those in one, only the first is confirmed
    workload: Workload
    rank: int = 0  # those with a lower one come first, where they gain enough


def changes_to(
    evidence: Evidence,
    options: Mapping[str, BackendOption],
    has_native: bool,
    can_prefetch: bool = False,
) -> Iterator[Change]:
    """Worker counts come last: finding their ranges can take long."""
    workload = evidence.result.workload

    def setting(name: str, value: object) -> Change:
        changed = replace(workload, **{name: value})  # type: ignore[arg-type]
        return Change(changed.flags([name], always=True), name, changed)

    is_shuffled = workload.order != "sequential"
    is_open_to_it = can_prefetch and is_shuffled and workload.read == "records"
    if is_open_to_it and evidence.storage_matters and workload.prefetch < USUAL_PREFETCH:
        yield setting("prefetch", USUAL_PREFETCH)._replace(rank=-1)
    if workload.readahead and evidence.storage_matters:
        changed = workload.with_backend_option(
            "readahead", "off" if workload.readahead == "on" else "on"
        )
        yield Change(changed.flags(["readahead"], always=True), "readahead", changed)
    # These two change what a model sees, so they come after the others.
    if is_shuffled and evidence.reading_share > _WORTH_CHANGING:
        if workload.order != "blocks":
            yield setting("order", "blocks")._replace(rank=1)
        in_order = workload.without(["order", "block_size", "prefetch"])
        label = "--order sequential" + (" --prefetch 0" if workload.prefetch else "")
        yield Change(label, "order", in_order, rank=2)
    if workload.engine == "python" and has_native and not workload.has_pipeline:
        yield setting("engine", "native")
    if workload.verify_checksums:
        is_default = "verify_checksums" in options and options["verify_checksums"].default == "on"
        label = "--option verify_checksums=off" if is_default else "without --verify-checksums"
        yield Change(label, "checksums", workload.with_backend_option("verify_checksums", "off"))
    if workload.shared_cursor:
        yield setting("shared_cursor", False)._replace(label="without --shared-cursor")
    for name, current in workload.option.items():
        for value in options[name].choices:
            if value != current and name not in BACKEND_FLAGS:
                changed = workload.with_backend_option(name, value)
                yield Change(shell_command(["--option", f"{name}={value}"]), name, changed)
    if workload.threads > 1 and (readers := workload.workers * workload.threads) <= MAX_WORKERS:
        changed = replace(workload, workers=readers, threads=1)
        yield Change(changed.flags(["workers", "threads"], always=True), "workers", changed)
    more = more_workers(evidence)
    needed = evidence.needed_rate or math.inf
    enough = [count for count in more if evidence.data_rates.get(count, 0) >= needed]
    fitting = max(1, _cpu_count(evidence) // workload.threads)
    fewer = [fitting] if fitting < workload.workers else []
    for count in dict.fromkeys([*more[:1], *enough[:1], *more[-1:], *fewer]):
        yield setting("workers", count)


def more_workers(evidence: Evidence) -> list[int]:
    """Doubles up to one for each CPU, or beyond that where readers wait for storage."""
    workload = evidence.result.workload
    room = _cpu_count(evidence) * (4 if evidence.storage_matters else 1) // workload.threads
    most = min(
        room, max(_MOST_WORKERS, 2 * workload.workers), MAX_WORKERS, MAX_READERS // workload.threads
    )
    counts = [workload.workers]
    while counts[-1] < most:
        counts.append(min(2 * counts[-1], most))
    return counts[1:]


def _cpu_count(evidence: Evidence) -> int:
    return evidence.result.runs[0].hosts[0].cpu_count
