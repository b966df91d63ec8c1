"""Whether reading and decoding keep up with a consumer, or with a rate that is asked for."""

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import Scaling, Supply
from dbthroughput.units import format_rate

DEMANDS = {
    "min-rate": "asked for",
    "step-time": "that --step-time needs",
    "consumer": "that the consumer takes",
}
_NOT_A_LOADER = "A real loader also collates and hands batches over; --loader times yours."


def supply_of(evidence: Evidence, consumer_share: float) -> Supply | None:
    if (needed := evidence.needed_rate) is None:
        return None
    workers = evidence.result.workload.workers
    implied = evidence.result.summary.items_per_second / max(1 - consumer_share, 1e-9)
    rates = {workers: implied} | evidence.data_rates
    rate = rates[workers]
    enough = min((count for count, each in rates.items() if each >= needed), default=None)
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
        if enough:
            remedy = f"{enough} workers would, at {format_rate(rates[enough])}"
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
        workers_needed=enough,
        scaling=tuple(Scaling(*entry) for entry in sorted(rates.items())),
        verdict=verdict,
    )
