"""The few changes to a workload that could make it faster."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.backends.format import BackendOption
from dbthroughput.measure.workload import BACKEND_FLAGS, MAX_READERS, MAX_WORKERS, Workload
from dbthroughput.system.shell import shell_command

_MOST_WORKERS = 32
_WORTH_CHANGING = 0.05


class Change(NamedTuple):
    label: str
    family: str  # of those in one, only the best is confirmed
    workload: Workload


def changes_to(
    evidence: Evidence, options: Mapping[str, BackendOption], has_native: bool
) -> Iterator[Change]:
    """Worker counts come last: finding their ranges can take long."""
    workload = evidence.result.workload

    def setting(name: str, value: object) -> Change:
        changed = replace(workload, **{name: value})  # type: ignore[arg-type]
        return Change(changed.flags([name], always=True), name, changed)

    if workload.readahead and evidence.storage_matters:
        changed = workload.with_backend_option(
            "readahead", "off" if workload.readahead == "on" else "on"
        )
        yield Change(changed.flags(["readahead"], always=True), "readahead", changed)
    if workload.order != "sequential" and evidence.reading_share > _WORTH_CHANGING:
        yield setting("order", "sequential")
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
    fitting = max(1, _cpu_count(evidence) // workload.threads)
    fewer = [fitting] if fitting < workload.workers else []
    for count in dict.fromkeys([*more[:1], *more[-1:], *fewer]):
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
