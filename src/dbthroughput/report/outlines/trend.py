"""The outline of several results of one workload, in the order in which they were made."""

from collections.abc import Iterator, Sequence
from itertools import compress

from dbthroughput.measure.options import name_of
from dbthroughput.measure.result import Result
from dbthroughput.report.blocks import Block, Grid, Outline, TrendChart, Verbatim, bar_of
from dbthroughput.report.facts import commit_of, date_of, names_of
from dbthroughput.units import format_rate


def trends(results: Sequence[Result]) -> Iterator[Outline]:
    by_workload: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda each: each.created or ""):
        by_workload.setdefault(name_of(result.workload), []).append(result)
    for name, own in by_workload.items():
        if len(own) > 1:
            first, last = (each.summary.items_per_second for each in (own[0], own[-1]))
            yield Outline(
                title="Trend",
                subject=Verbatim(name),
                headline=f"{name}: from {format_rate(first)} to {format_rate(last)} items/s "
                f"({last / first - 1:+.1%}) over {len(own):,} results",
                tone="plain",
                blocks=history(own),
                machine="",
                warnings=(),
                command="",
            )


def history(results: Sequence[Result]) -> list[Block]:
    rates = [each.summary.items_per_second for each in results]
    rows = [
        [
            str(index + 1),
            Verbatim("" if name in (commit_of(result), date_of(result)) else name),
            commit_of(result) or "",
            date_of(result) or "",
            "" if result.load_average is None else f"{result.load_average:.2f}",
            format_rate(rates[index]) + ("" if result.complete else " (incomplete)"),
            f"{rates[index] / rates[index - 1] - 1:+.1%}" if index else "",
            bar_of(rates[index] / max(rates)),
        ]
        for index, (name, result) in enumerate(zip(names_of(results), results, strict=True))
    ]
    titles = ["row", "result", "commit", "made", "load", "items/s", "change", ""]
    points = [(rate, min(x.rates), max(x.rates)) for rate, x in zip(rates, results, strict=True)]
    return [
        TrendChart("Items a second by row, with the slowest and fastest run", points),
        _without_empty_columns(Grid("History", titles, "><<<>>><", rows, ends_in_bars=True)),
    ]


def _without_empty_columns(grid: Grid) -> Grid:
    is_used = [any(column) for column in zip(*grid.rows, strict=True)]
    titles, align, *rows = (
        list(compress(each, is_used)) for each in (grid.titles, grid.align, *grid.rows)
    )
    return Grid(grid.caption, titles, "".join(align), rows, grid.ends_in_bars)
