"""The outline of a sweep."""

from dbthroughput.analysis.ranking import Sweep
from dbthroughput.measure.options import name_of
from dbthroughput.report.blocks import Bar, Bars, Block, Grid, Outline, Paragraph, Verbatim
from dbthroughput.report.facts import range_of_runs
from dbthroughput.report.outlines.run import latency_table, machine_of
from dbthroughput.report.outlines.trend import history
from dbthroughput.units import format_rate


def outline(sweep: Sweep) -> Outline:
    ranked = list(sweep.ranked())
    bars, rows = [], []
    for number, (place, name, result) in enumerate(ranked, 1):
        rate, runs = result.summary.items_per_second, result.rates
        tie = place.within_noise_of
        notes = [] if (busy := result.summary.utilisation) is None else [f"{busy:.1%} busy"]
        notes += [f"within the noise of rank {tie}"] if tie else []
        notes += [] if result.complete else [f"only {len(runs)} of {result.workload.runs} runs"]
        bars.append(Bar(Verbatim(name), rate, format_rate(rate), (min(runs), max(runs))))
        figures = [format_rate(rate), f"{place.ratio:.2f}", range_of_runs(result)]
        rows.append([str(number), Verbatim(name), *figures, "; ".join(notes)])
    blocks: list[Block] = []
    if ranked:
        titles = ["rank", "case", "items/s", "ratio", "range of runs", "note"]
        blocks += [
            Bars("Items a second, with the slowest and fastest run", bars, only_in_html=True),
            Grid("Ranking", titles, "><>>><", rows),
            *latency_table([(Verbatim(name), result) for _, name, result in ranked]),
        ]
    in_order = [case.result for case in sweep.cases if case.result]
    is_one_workload = len({name_of(each.workload) for each in in_order}) == 1
    if is_one_workload and len({each.workload.rev for each in in_order}) > 1:
        blocks += history(in_order)
    if failed := [[Verbatim(case.name), case.error] for case in sweep.cases if case.error]:
        blocks.append(Grid("Failed", ["failed case", "error"], "<<", failed))
    if skipped := [[Verbatim(case.name), case.reason] for case in sweep.skipped]:
        blocks.append(Grid("Skipped", ["skipped case", "reason"], "<<", skipped))
    if not sweep.complete:
        blocks.append(Paragraph("Incomplete: the sweep was interrupted."))
    return Outline(
        title="Sweep",
        subject=Verbatim(", ".join(dict.fromkeys(each.database.path for *_, each in ranked))),
        headline=_headline(sweep),
        tone="bad" if failed else "doubtful" if sweep.why_inconclusive else "plain",
        blocks=blocks,
        machine=machine_of(ranked[0][2]) if ranked else "",
        warnings=sweep.warnings,
        command=sweep.command,
    )


def _headline(sweep: Sweep) -> str:
    if not sweep.ranking:
        return "No case could be measured"
    if sweep.why_inconclusive:
        return f"inconclusive: {sweep.why_inconclusive}"
    ties = sum(place.within_noise_of == 1 for place in sweep.ranking)
    if ties:
        others = "1 other case is" if ties == 1 else f"{ties} other cases are"
        return f"Fastest: {sweep.fastest}, but {others} within the noise"
    if len(sweep.ranking) == 1:
        return f"Fastest: {sweep.fastest}, the only case measured"
    return f"Fastest: {sweep.fastest}, at {1 / sweep.ranking[1].ratio:.2f} times the next"
