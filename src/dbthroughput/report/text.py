"""Text for people. It comes in parts, so that a run can be shown as it goes."""

from collections.abc import Iterable

from dbthroughput.measure.result import DatabaseFacts, Interval, Result
from dbthroughput.measure.workload import Workload
from dbthroughput.notice import Notice
from dbthroughput.report.terminal import printable
from dbthroughput.units import format_bytes, format_rate, format_seconds

_ROW = "{:>8}  {:>10}  {:>14}  {:>10}\n"
_PHASE_NAMES = {"open": "open", "first_record": "first record", "warmup": "warm-up"}


def render(result: Result) -> str:
    intervals = (interval for run in result.runs for interval in run.intervals)
    parts = [heading(result.database, result.workload), interval_rows(intervals), summary(result)]
    return "".join([*parts, *map(warning_line, result.warnings)])


def heading(database: DatabaseFacts, workload: Workload) -> str:
    facts = [database.type, format_bytes(database.size_bytes), f"{workload.engine} engine"]
    if database.records is not None:
        facts.insert(1, f"{database.records:,} records")
    columns = _ROW.format("interval", "time", "items/s", "MB/s")
    return f"{printable(database.path)}: {', '.join(facts)}\n\n{columns}"


def interval_rows(intervals: Iterable[Interval]) -> str:
    return "".join(
        _ROW.format(
            interval.index + 1,
            format_seconds(interval.seconds),
            format_rate(interval.items / interval.seconds),
            format_rate(interval.bytes / interval.seconds / 1e6),
        )
        for interval in intervals
    )


def summary(result: Result) -> str:
    total = result.summary
    megabytes = format_rate(total.bytes_per_second / 1e6)
    lines = {"Rate": f"{format_rate(total.items_per_second)} items/s, {megabytes} MB/s"}
    if total.spread is not None:
        lines["Spread"] = f"{total.spread:.1%} between intervals"
    lines["Read"] = (
        f"{total.items:,} items, {format_bytes(total.bytes)} in {format_seconds(total.seconds)}"
    )
    lines["Wraps"] = f"{total.wraps:,}"
    # The CPU clock is read just outside the wall clock, so it can be a little ahead.
    busy = min(total.cpu_seconds / total.seconds, 1)
    lines["CPU"] = f"{format_seconds(total.cpu_seconds)}, {busy:.0%} of the time"
    lines["Untimed"] = ", ".join(
        f"{_PHASE_NAMES.get(name, name)} {format_seconds(seconds)}"
        for name, seconds in result.runs[0].phases.items()
    )
    if total.crc32 is not None:
        lines["CRC-32"] = f"{total.crc32} (0x{total.crc32:08x})"
    if not result.complete:
        lines["Status"] = "incomplete: the run was interrupted"
    return "\n" + "".join(f"{label:<8} {text}\n" for label, text in lines.items())


def warning_line(notice: Notice) -> str:
    return printable(f"warning [{notice.code}]: {notice.message}") + "\n"
