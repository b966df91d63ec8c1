"""The settings of a DataLoader that could make it faster."""

from collections.abc import Iterator
from dataclasses import replace

from dbthroughput.analysis.explain.changes import Change
from dbthroughput.analysis.explain.loader_evidence import LoaderEvidence
from dbthroughput.analysis.explain.loader_stages import loader_shares

_MOST_WORKERS = 32
_NOTABLE_SHARE = 0.25
_WORKERS_FOR_A_CORE_THAT_WAITS = 4


def changes_to_loader(evidence: LoaderEvidence) -> Iterator[Change]:
    """The likeliest come first, since the budget may end after any."""
    workload, facts = evidence.result.workload, evidence.result.data_loader
    if facts is None:
        return
    # These two are refused without workers.
    others = ("prefetch_factor", "persistent_workers")

    def setting(name: str, value: object, **more: object) -> Change:
        new = {each: str(text) for each, text in {name: value, **more}.items()}
        kept = {k: v for k, v in workload.dataloader.items() if value or k not in others}
        label = ", ".join(f"{each}={text}" for each, text in new.items())
        return Change(label, name, replace(workload, dataloader=kept | new))

    restarts = ends_passes(evidence) and not facts.persistent_workers
    for count in _worker_counts(evidence, facts.num_workers):
        if count and restarts and not facts.num_workers:
            yield setting("num_workers", count, persistent_workers=True)
        else:
            yield setting("num_workers", count)
    if facts.num_workers and restarts:
        yield setting("persistent_workers", True)
    if facts.prefetch_factor:
        yield setting("prefetch_factor", min(2 * facts.prefetch_factor, 1024))


def ends_passes(evidence: LoaderEvidence) -> bool:
    """Only then can workers that persist make a difference. Cold passes each start new ones."""
    result = evidence.result
    return bool(result.summary.wraps) and not result.workload.cache_policy.is_cold


def _worker_counts(evidence: LoaderEvidence, now: int) -> list[int]:
    cost, shares = evidence.cost, loader_shares(evidence)
    fitting = min(_MOST_WORKERS, max(1, evidence.cores // evidence.result.workload.workers))
    counts = [fitting, min(2 * now, fitting) or min(2, fitting)]
    if shares["storage"] > _NOTABLE_SHARE or (
        cost and cost.cpu < (1 - _NOTABLE_SHARE) * cost.whole
    ):
        counts.append(min(_MOST_WORKERS, max(2 * now, _WORKERS_FOR_A_CORE_THAT_WAITS * fitting)))
    if shares.get("handoff", 0) > _NOTABLE_SHARE:
        counts.insert(0, 0)
    return [count for count in dict.fromkeys(counts) if count != now]
