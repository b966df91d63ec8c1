"""The outline of an explanation."""

from collections.abc import Iterator

from dbthroughput.analysis.explanation import DatabaseAlone, Explanation, stage_name
from dbthroughput.analysis.verdicts import why_no_epoch
from dbthroughput.measure.result import Result, came_from_memory
from dbthroughput.report.blocks import (
    Bar,
    Bars,
    Block,
    Code,
    Command,
    Facts,
    FlameGraph,
    Grid,
    Outline,
    Paragraph,
    RateChart,
    Verbatim,
)
from dbthroughput.report.facts import epoch_of, loader_settings, rate_of, setting_of, short_name
from dbthroughput.report.outlines.causes import (
    MOST_CAUSES,
    cause_blocks,
    example_blocks,
    hotspot_table,
    place_of,
    times,
)
from dbthroughput.report.outlines.run import machine_of, rate_over_time
from dbthroughput.units import format_bytes, format_rate, format_seconds

_NOTABLE_REMAINDER = 0.005


def outline(explanation: Explanation) -> Outline:
    result = explanation.result
    name = short_name(result.database.path, result.database.parts)
    supply, headline = explanation.supply, explanation.verdict
    blocks: list[Block] = []
    blocks += [Paragraph(supply.verdict)] if supply and supply.verdict != headline else []
    blocks += [Paragraph(copying.verdict)] if (copying := explanation.copying_first) else []
    facts = {"Workload": f"{name}: {setting_of(result)}", "Rate": rate_of(result)}
    if explanation.requests:
        fetched = format_bytes(explanation.requested_bytes or 0)
        facts["Requests"] = f"{explanation.requests:,} in all the experiments, for {fetched}"
    if explanation.epoch:
        facts["Answers"] = _scope(explanation)
    if not why_no_epoch(result):  # its short runs are not meant to show one
        facts["Epoch"] = epoch_of(result)
    if result.why_inconclusive:
        facts["Status"] = f"inconclusive. {result.why_inconclusive}"
    if settings := loader_settings(result):
        facts["DataLoader"] = settings
    if (first := result.summary.first_batch_seconds) is not None:
        facts["First batch"] = f"{format_seconds(first)} into a pass, on average"
    if alone := explanation.database_alone:
        facts["Database"] = _database_rates(alone, result)
    blocks += [
        Facts(facts),
        _stages(explanation),
        *_ceilings(explanation),
        *_advice(explanation),
        RateChart("Rate over time, with the runs end to end", {"total": rate_over_time(result)}),
    ]
    details: list[Block] = []
    if result.workload.source:
        causes, advised = (
            explanation.causes,
            {each.cause for each in explanation.advice if each.code},
        )
        details += [*cause_blocks(causes[MOST_CAUSES:], explanation.advice), *blocks]
        details += example_blocks([x for x in causes if x.code not in advised])
        details += [FlameGraph("Flame graph of the loading", x) for x in [explanation.stacks] if x]
        blocks = [*_one_screen(explanation)]
        shown = [each.lines for each in blocks if isinstance(each, Code)]
        details = [x for x in details if not (isinstance(x, Code) and x.lines in shown)]
    if not explanation.complete:
        blocks.append(Paragraph("Incomplete: the experiments were interrupted."))
    return Outline(
        title="Explanation",
        subject=Verbatim(result.database.path),
        headline=headline,
        tone="plain" if explanation.complete else "doubtful",
        blocks=blocks,
        details=details,
        machine=machine_of(result),
        warnings=explanation.warnings,
        command=explanation.command,
    )


def _one_screen(explanation: Explanation) -> Iterator[Block]:
    """Yields a job's causes with their gains, its top lines, and the one thing to do next."""
    result, causes, alone = explanation.result, explanation.causes, explanation.database_alone
    yield from cause_blocks(causes[:MOST_CAUSES], explanation.advice)
    yield from hotspot_table(explanation.hotspots)
    if result.why_inconclusive:
        yield Facts({"Status": f"inconclusive. {result.why_inconclusive}"})
        return
    # A wrong result or a danger matters more than speed.
    is_urgent = causes and not causes[0].ceiling and causes[0].edit
    best = None if is_urgent else next(iter(explanation.advice), None)
    gain = f"{times(best.speedup)} times as fast" if best else ""
    if best and not best.is_what_if:
        caption = f"Next: set {best.change}, which was {gain}."
        yield Command(caption, best.job) if best.job else Code(caption, best.code)
    elif best:
        caption = f"Next: edit the code to have {best.change}, which was {gain}."
        yield Code(caption, best.code)
        yield Command("Commit your code first, and then check your edit with:", best.command)
    elif causes and causes[0].edit:
        yield Code(
            f"Next: edit {place_of(causes[0])}. This example has not been tried:", causes[0].edit
        )
    elif causes and causes[0].ceiling:
        yield Paragraph(f"Next: make {place_of(causes[0])} cheaper.")
    elif alone and alone.code:
        yield Code("Next: try prefetching in your Dataset, a batch at once:", alone.code)
    if causes and not best and not is_urgent and explanation.judging_command:
        yield Command(
            "Commit your code first, and then check an edit with:", explanation.judging_command
        )


def _scope(explanation: Explanation) -> str:
    total = explanation.result.summary
    if explanation.epoch == "every":
        return (
            f"every epoch of a database of which {total.held_fraction or 0:.0%} fits in the cache"
        )
    if total.wraps:
        return "a first epoch, with nothing cached at its start"
    return "a first epoch; the rate and the stages are those of its start, with nothing cached"


def _database_rates(alone: DatabaseAlone, result: Result) -> str:
    text = f"{format_rate(alone.items_per_second)} records/s with one reader"
    if alone.prefetched_items_per_second:
        text += f", and {format_rate(alone.prefetched_items_per_second)} with prefetching"
        is_steady = alone.whole_passes or result.workload.cache_policy.holds
        return text if is_steady else f"{text}; the start of a pass, which can mislead"
    return (
        f"{text}; cached, so prefetching would not help"
        if came_from_memory(result.summary)
        else text
    )


def _stages(explanation: Explanation) -> Bars:
    whole, parts = explanation.seconds_per_item, dict(explanation.stages)
    if explanation.engine_includes_binding:
        labels = {"engine": "engine and binding"}
        parts = {labels.get(name, name): part for name, part in parts.items() if name != "binding"}
    if explanation.remainder > _NOTABLE_REMAINDER * whole:
        parts["remainder"] = explanation.remainder
    bars = [
        Bar(
            stage_name(name),
            part,
            f"{format_seconds(part)} {f'({part / whole:.0%})':>6}" if part else "none",
        )
        for name, part in parts.items()
    ]
    return Bars(f"Where the {format_seconds(whole)} of an item go", bars)


def _ceilings(explanation: Explanation) -> Iterator[Block]:
    if not explanation.ceilings:
        return
    own = explanation.ceilings[0].bytes_per_second * explanation.ceilings[0].reached
    bars = [
        Bar(
            "this workload" if explanation.result.summary.bytes else "this loader, about",
            own,
            f"{format_rate(own / 1e6)} MB/s",
        )
    ]
    for ceiling in explanation.ceilings:
        reached = f"{ceiling.reached:.0%}" if ceiling.reached >= 0.01 else "under 1%"
        label = f"{ceiling.name} ({reached} reached)"
        rate = ceiling.bytes_per_second
        bars.append(Bar(label, rate, f"{format_rate(rate / 1e6)} MB/s"))
    yield Bars("Ceilings, for one reader", bars)


def _advice(explanation: Explanation) -> Iterator[Block]:
    for each in explanation.advice:
        speedup, interval = f"{each.speedup:.2f}", f"95% interval {each.low:.2f} to {each.high:.2f}"
        if each.at_least:
            speedup, interval = f"at least {each.low:.2f}", "the slower passes were stopped early"
        if each.speedup_at_the_start:
            interval += f", and until then it was {each.speedup_at_the_start:,.1f} times as fast"
        workload = explanation.result.workload
        if workload.consumer and each.workers not in (None, workload.workers):
            interval += "; with a consumer in each worker"
        subject = "is"
        if each.on_first_records:
            interval += "; on the first records"
        if each.size_bytes:
            now = format_bytes(explanation.result.database.size_bytes or 0)
            interval += f"; it will take about {format_bytes(each.size_bytes)}, against {now}"
        if workload.source:
            is_paced = explanation.supply and explanation.supply.utilisation is not None
            subject = "makes the job" if is_paced else "makes the loader alone"
        after = f"with {each.after} fixed, " if each.after else ""
        yield Command(
            f"Advice: {after}{each.change} {subject} {speedup} times as fast ({interval})",
            each.command,
        )
        if each.code:
            yield Code(f"The lines{' for your own Dataset' * (not workload.source)}:", each.code)
    if (alone := explanation.database_alone) and alone.code:
        yield Code("To try prefetching in your Dataset, fetch each batch at once:", alone.code)
    if not explanation.advice and not (explanation.hotspots and not explanation.trials):
        yield Paragraph(f"No change was {'confirmed' if explanation.trials else 'tried'}.")
    if rows := [[Verbatim(x.change), f"{x.screened:.2f}", x.outcome] for x in explanation.trials]:
        yield Grid("Changes tried", ["change", "speed-up in one run", "outcome"], "<><", rows)
    if rows := [[each.what, each.reason] for each in explanation.untested]:
        yield Grid("Not tested", ["not tested", "reason"], "<<", rows)
