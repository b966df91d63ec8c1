"""Whether reading and decoding keep up with a consumer, or with a rate that is asked for."""

from collections.abc import Sequence

from dbthroughput.analysis.explain.evidence import Confirmation, Evidence
from dbthroughput.analysis.explain.explanation import Advice, Scaling, Supply
from dbthroughput.units import format_rate

DEMANDS = {
    "min-rate": "asked for",
    "step-time": "that --step-time needs",
    "consumer": "that the consumer takes",
}
_NOT_A_LOADER = "A real loader also collates and hands batches over; --loader times yours."


def supply_of(
    evidence: Evidence, consumer_share: float, advice: Sequence[Advice] = ()
) -> Supply | None:
    if (needed := evidence.needed_rate) is None:
        return None
    workers = evidence.result.workload.workers
    implied = evidence.result.summary.items_per_second / max(1 - consumer_share, 1e-9)
    rates = {workers: implied} | evidence.data_rates
    paired = _paired_counts(evidence)
    if not evidence.result.workload.consumer:  # then they measured the same thing, and better
        rates |= {count: x.candidate.summary.items_per_second for count, x in paired.items()}
    rate = rates[workers]
    enough = min((count for count, each in rates.items() if each >= needed), default=None)
    confirmed = {each.workers for each in advice} & paired.keys()
    is_refuted = bool(paired) and not confirmed and rate < needed
    asker = "min-rate" if evidence.min_rate else "step-time" if evidence.step_rate else "consumer"
    demand, measured = (
        f"the {format_rate(needed)} {DEMANDS[asker]}",
        evidence.result.summary.items_per_second,
    )
    # A rate that was asked for is the whole workload's to reach, with its consumer.
    is_held_back = asker != "consumer" and measured < needed <= rate
    verdict = (
        f"it delivers {format_rate(rate)} items/s, {format_rate(rate / needed)} times {demand}"
    )
    if is_held_back:
        verdict = (
            f"The workload falls short, at {format_rate(measured)} items/s, because of its "
            f"consumer. Without that {verdict}."
        )
    elif rate >= needed:
        verdict = f"The data side keeps up: {verdict}. {_NOT_A_LOADER}"
    else:
        best = max(rates, key=lambda count: rates[count])
        if enough and enough in confirmed:
            remedy = f"{enough} workers would, at {format_rate(rates[enough])}"
        elif enough:
            doubt = (
                "paired runs showed no gain from more workers"
                if is_refuted
                else "that is not confirmed"
            )
            remedy = f"{enough} workers gave {format_rate(rates[enough])}, but {doubt}"
        elif len(rates) > 1:
            remedy = (
                f"nor do up to {max(rates)} workers, which reach {format_rate(rates[best])} at best"
            )
        else:
            remedy = "more workers were not measured"
        verdict = f"The data side does not keep up: {verdict}; {remedy}."
    return Supply(
        needed=needed,
        needed_by=asker,
        items_per_second=rate,
        keeps_up=rate >= needed and not is_held_back,
        workers_needed=None if is_refuted else enough,
        scaling=tuple(Scaling(*entry) for entry in sorted(rates.items())),
        verdict=verdict,
    )


def _paired_counts(evidence: Evidence) -> dict[int, Confirmation]:
    """Returns the paired runs that changed only the number of workers, by that number."""
    given = evidence.result.workload
    changed = ((each.candidate.workload, each) for each in evidence.confirmations.values())
    return {
        workload.workers: each
        for workload, each in changed
        if workload.workers > given.workers and workload.threads == given.threads
    }
