"""A run as text. It comes in parts, so that the run can be shown as it goes."""

from collections.abc import Iterable, Sequence

from dbthroughput.masking import printable
from dbthroughput.measure.result import DatabaseFacts, Interval, Result, Run
from dbthroughput.measure.workload import Workload
from dbthroughput.report.facts import (
    Share,
    host_shares,
    reader_shares,
    setting,
    short_name,
    summary_facts,
)
from dbthroughput.units import format_megabytes, format_rate, format_seconds

_ROW = "{:>8}  {:>10}  {:>14}  {:>10}"


def render(result: Result) -> str:
    table = RunTable(result.database, result.workload, len(result.runs[0].readers))
    return table.add(result.runs[0].intervals) + table.close(result)


class RunTable:
    """Gives each row once it is known. The heading waits for one, so a failed run prints nothing.

    Readers' intervals of time coincide, and share a row. Intervals of items do not. Several runs
    have a row each instead.
    """

    def __init__(self, database: DatabaseFacts, workload: Workload, readers: int) -> None:
        self._by_run, self._runs_shown = workload.runs > 1, 0
        self._row_each = readers > 1 and workload.interval is None and not self._by_run
        self._readers_in_a_row = 1 if self._row_each else readers
        self._waiting: dict[int, list[Interval]] = {}
        columns = _ROW.format("run" if self._by_run else "interval", "time", "items/s", "MB/s")
        name = short_name(database.path, database.parts)
        title = printable(f"{name}: {setting(database, workload, readers)}")
        self._heading = f"{title}\n\n{columns}{'  reader' if self._row_each else ''}\n"

    def add(self, intervals: Iterable[Interval]) -> str:
        complete = []
        for interval in () if self._by_run else intervals:
            self._waiting.setdefault(interval.index, []).append(interval)
            if len(self._waiting[interval.index]) == self._readers_in_a_row:
                complete.append(self._waiting.pop(interval.index))
        return self._rows(complete)

    def add_run(self, run: Run) -> str:
        self._runs_shown += 1
        total = run.summary
        return self._headed(_row(self._runs_shown, total.seconds, total.items, total.bytes) + "\n")

    def close(self, result: Result) -> str:
        """Returns the rows that are still to come, then the summary."""
        runs = result.runs[self._runs_shown :] if self._by_run else ()
        rows = "".join(map(self.add_run, runs)) + self._rows(list(self._waiting.values()))
        facts = summary_facts(result).items()
        summary = "".join(f"{label:<8} {printable(text)}\n" for label, text in facts)
        return f"{rows}{_shares(result)}\n{summary}"

    def _rows(self, groups: Sequence[Sequence[Interval]]) -> str:
        text = ""
        for group in groups:
            sizes = [each.bytes for each in group if each.bytes is not None]
            cells = sum(each.items for each in group), sum(sizes) if sizes else None
            text += _row(group[0].index + 1, max(each.seconds for each in group), *cells)
            text += f"  {group[0].worker}.{group[0].thread}\n" if self._row_each else "\n"
        return text and self._headed(text)

    def _headed(self, rows: str) -> str:
        heading, self._heading = self._heading, ""
        return heading + rows


def _row(label: object, seconds: float, items: int, size: int | None) -> str:
    if not (items and seconds):
        return _ROW.format(label, "-", "-", "-")
    rates = format_rate(items / seconds), format_megabytes(size, seconds)
    return _ROW.format(label, format_seconds(seconds), *rates)


def _shares(result: Result) -> str:
    def row(label: str, share: Share) -> str:
        return _row(label, share.seconds, share.items, share.bytes)

    lines = []
    if len(readers := reader_shares(result)) > 1:
        lines += ["", _ROW.format("reader", "time", "items/s", "MB/s") + f"  {'items':>14}"]
        lines += [f"{row(name, share)}  {share.items:>14,}" for name, share in readers.items()]
    if result.workload.mpi:
        lines += ["", _ROW.format("share", "time", "items/s", "MB/s") + "  host"]
        for name, share in host_shares(result).items():
            lines.append(
                f"{row(f'{share.items / result.summary.items:.0%}', share)}  {printable(name)}"
            )
    return "".join(f"{line}\n" for line in lines)
