"""Text for people. It comes in parts, so that a run can be shown as it goes."""

from collections.abc import Iterable, Sequence

from dbthroughput.measure.result import DatabaseFacts, Interval, Result
from dbthroughput.measure.workload import Workload
from dbthroughput.report.terminal import printable
from dbthroughput.units import format_bytes, format_rate, format_seconds

_ROW = "{:>8}  {:>10}  {:>14}  {:>10}"
_PHASE_NAMES = {"warmup": "warm-up"}


def render(result: Result) -> str:
    table = IntervalTable(result.database, result.workload, len(result.runs[0].readers))
    return table.add(result.runs[0].intervals) + table.close(result)


class IntervalTable:
    """Gives each row once it is known. The heading waits for one, so a failed run prints nothing.

    Readers' intervals of time coincide, and share a row. Intervals of items do not.
    """

    def __init__(self, database: DatabaseFacts, workload: Workload, readers: int) -> None:
        self._row_each = readers > 1 and workload.interval is None
        self._readers_in_a_row = 1 if self._row_each else readers
        self._waiting: dict[int, list[Interval]] = {}
        facts = [database.type, format_bytes(database.size_bytes), f"{workload.engine} engine"]
        if database.records is not None:
            facts.insert(1, f"{database.records:,} records")
        if workload.order != "sequential":
            facts.append(f"{workload.order} order")
        if workload.cache != "as-is":
            facts.append(f"{workload.cache} cache")
        if readers > 1:
            facts.append(f"{readers} readers")
        columns = _ROW.format("interval", "time", "items/s", "MB/s") + "  reader" * self._row_each
        self._heading = f"{printable(database.path)}: {', '.join(facts)}\n\n{columns}\n"

    def add(self, intervals: Iterable[Interval]) -> str:
        complete = []
        for interval in intervals:
            self._waiting.setdefault(interval.index, []).append(interval)
            if len(self._waiting[interval.index]) == self._readers_in_a_row:
                complete.append(self._waiting.pop(interval.index))
        return self._rows(complete)

    def close(self, result: Result) -> str:
        """The rows that not every reader reached, then the summary."""
        return self._rows(list(self._waiting.values())) + _shares(result) + _summary(result)

    def _rows(self, groups: Sequence[Sequence[Interval]]) -> str:
        if not groups:
            return ""
        text, self._heading = self._heading, ""
        for group in groups:
            cells = [sum(each.items for each in group), sum(each.bytes for each in group)]
            text += _row(group[0].index + 1, max(each.seconds for each in group), *cells)
            text += f"  {group[0].worker}.{group[0].thread}\n" if self._row_each else "\n"
        return text


def _row(label: object, seconds: float, items: int, size: int) -> str:
    if not items:
        return _ROW.format(label, "-", "-", "-")
    rates = format_rate(items / seconds), format_rate(size / seconds / 1e6)
    return _ROW.format(label, format_seconds(seconds), *rates)


def _shares(result: Result) -> str:
    run = result.runs[0]
    lines = []
    if len(run.readers) > 1:
        lines += ["", _ROW.format("reader", "time", "items/s", "MB/s") + f"  {'items':>14}"]
        for each in run.readers:
            row = _row(f"{each.worker}.{each.thread}", each.seconds, each.items, each.bytes)
            lines.append(f"{row}  {each.items:>14,}")
    if result.workload.mpi:
        lines += ["", _ROW.format("share", "time", "items/s", "MB/s") + "  host"]
        for host in run.hosts:
            row = _row(f"{host.share:.0%}", run.summary.seconds, host.items, host.bytes)
            lines.append(f"{row}  {printable(host.name)}")
    return "".join(f"{line}\n" for line in lines)


def _summary(result: Result) -> str:
    total = result.summary
    megabytes = format_rate(total.bytes_per_second / 1e6)
    lines = {"Rate": f"{format_rate(total.items_per_second)} items/s, {megabytes} MB/s"}
    if total.spread is not None:
        lines["Spread"] = f"{total.spread:.1%} between intervals"
    if total.latency is not None:
        lines["Latency"] = ", ".join(
            f"{name} {format_seconds(seconds)}" for name, seconds in vars(total.latency).items()
        )
    lines["Read"] = (
        f"{total.items:,} items, {format_bytes(total.bytes)} in {format_seconds(total.seconds)}"
    )
    lines["Wraps"] = f"{total.wraps:,}"
    waiting = total.wait_seconds / (total.cpu_seconds + total.wait_seconds)
    lines["CPU"] = f"{format_seconds(total.cpu_seconds)}; waiting {waiting:.0%} of the time"
    cached = "unknown share" if total.cached_fraction is None else f"{total.cached_fraction:.0%}"
    lines["Storage"] = (
        f"{cached} cached at the start; {format_bytes(total.disk_bytes)} fetched, "
        f"{total.major_faults:,} major faults"
    )
    if total.peak_memory_bytes:
        lines["Memory"] = f"{format_bytes(total.peak_memory_bytes)} at the peak"
    lines["Untimed"] = ", ".join(
        f"{_PHASE_NAMES.get(name, name.replace('_', ' '))} {format_seconds(seconds)}"
        for name, seconds in result.runs[0].phases.items()
    )
    if total.crc32 is not None:
        lines["CRC-32"] = f"{total.crc32} (0x{total.crc32:08x})"
    if not result.complete:
        lines["Status"] = "incomplete: the run was interrupted"
    return "\n" + "".join(f"{label:<8} {text}\n" for label, text in lines.items())


def warning_lines(result: Result) -> str:
    return "".join(
        printable(f"warning [{each.code}]: {each.message}") + "\n" for each in result.warnings
    )
