"""Whether reading and decoding keep up with a consumer, or with a rate that is asked for."""

from dbthroughput.analysis.explain.evidence import Evidence
from dbthroughput.analysis.explain.explanation import Scaling, Supply
from dbthroughput.units import format_rate


def supply_of(evidence: Evidence, consumer_share: float) -> Supply | None:
    if (needed := evidence.needed_rate) is None:
        return None
    workers = evidence.result.workload.workers
    implied = evidence.result.summary.items_per_second / max(1 - consumer_share, 1e-9)
    rates = {workers: implied} | evidence.data_rates
    rate = rates[workers]
    enough = min((count for count, each in rates.items() if each >= needed), default=None)
    demand = f"the {format_rate(needed)} " + (
        "asked for" if evidence.min_rate else "that the consumer takes"
    )
    verdict = (
        f"it delivers {format_rate(rate)} items/s, {format_rate(rate / needed)} times {demand}"
    )
    if rate >= needed:
        verdict = f"The data side keeps up: {verdict}."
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
        needed_by="min-rate" if evidence.min_rate else "consumer",
        items_per_second=rate,
        keeps_up=rate >= needed,
        workers_needed=enough,
        scaling=tuple(Scaling(*entry) for entry in sorted(rates.items())),
        verdict=verdict,
    )
