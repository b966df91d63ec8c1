"""Divides a loader's time among its stages, and says which stands out."""

from collections.abc import Mapping

from dbthroughput.analysis.explain.loader_evidence import LoaderEvidence
from dbthroughput.units import format_rate

_SMALL_SHARE, _WELL_AHEAD = 0.25, 2
_CULPRITS = {
    "storage": "Storage is the bottleneck: fetching from the device takes {} of the time.",
    "dataset": "The dataset is the bottleneck: its own work on each sample takes {} of the time.",
    "collate": "Collating is the bottleneck: making batches of the samples takes {} of the time.",
    "handoff": (
        "The hand-off is the bottleneck: starting workers and passing their batches to the main "
        "process take {} of the time."
    ),
    "loader": "The loader's own work is the bottleneck: it takes {} of the time.",
}


def loader_shares(evidence: LoaderEvidence) -> dict[str, float]:
    """The hand-off is what the loader saves if its workers drop each batch, and never restart.

    Workers make batches side by side, but a slow sample holds up the batches behind it.
    """
    cost, facts, storage = evidence.cost, evidence.result.data_loader, _storage_share(evidence)
    if not (cost and facts):
        return {"storage": storage, "loader": 1 - storage}
    making = min(
        1, max(cost.interval, cost.whole / max(1, facts.num_workers)) / evidence.batch_seconds
    )
    if not facts.num_workers:  # nothing is handed over, and the rest is the machine's drift
        making = 1
    collate = cost.collate / cost.whole
    storage = min(storage, 1 - collate)
    shares = {"storage": storage, "dataset": max(0, 1 - collate - storage), "collate": collate}
    return {name: making * share for name, share in shares.items()} | {"handoff": 1 - making}


def loader_verdict(
    evidence: LoaderEvidence, bottleneck: str | None, shares: Mapping[str, float]
) -> str:
    first, second, *_ = sorted(shares, key=lambda name: -shares[name])
    verdict = (
        f"No stage stands out: {first} takes {shares[first]:.0%} of the time, and {second} "
        f"{shares[second]:.0%}."
    )
    if bottleneck:
        verdict = _CULPRITS[bottleneck].format(f"{shares[bottleneck]:.0%}")
    if not (database := evidence.database):
        return verdict
    rate = database.summary.items_per_second
    lead = rate / evidence.result.summary.items_per_second
    if shares["storage"] < _SMALL_SHARE and lead >= _WELL_AHEAD:
        return (
            f"{verdict} The database is not your problem: alone it delivers {format_rate(rate)} "
            f"records/s, {format_rate(lead)} times the loader's rate."
        )
    return f"{verdict} One reader of the database alone gets {format_rate(rate)} records/s."


def _storage_share(evidence: LoaderEvidence) -> float:
    if evidence.from_memory:
        return 0
    if evidence.storage_share is not None:
        return evidence.storage_share
    # Without a cached run to compare with, waiting counts as storage.
    if cost := evidence.cost:
        return max(0, 1 - cost.cpu / cost.whole)
    total = evidence.result.summary
    return max(0, 1 - total.cpu_seconds / (total.seconds * evidence.result.workload.workers))
