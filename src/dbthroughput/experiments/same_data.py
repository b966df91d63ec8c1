"""Tells whether a change to a loader keeps its data, from the start of two passes."""

from collections.abc import Sequence
from typing import NamedTuple

from dbthroughput.measure.messages import Digests, Draws
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.runs import Executor


class DataVerdict(NamedTuple):
    is_same: bool | None  # None where the batches could not be compared
    harm: str | None = None  # what went wrong, or why we could not rule that out


def compare_data(executor: Executor, baseline: Plan, candidate: Plan) -> DataVerdict:
    old, new = executor.digests(baseline), executor.digests(candidate)
    if old.failure:
        return DataVerdict(None, f"we could not compare the batches ({old.failure})")
    if new.failure:
        return DataVerdict(None, f"it failed with {new.failure}")
    harm = _repeats(old, new)
    if new.shared_file and new.workers > old.workers:
        harm = f"the workers shared one position in {new.shared_file}, and could read wrong data"
    if new.batches == old.batches:
        return DataVerdict(None if harm else True, harm)
    if executor.digests(baseline).batches != old.batches:  # it varies by itself
        return DataVerdict(None, harm)
    # A stream's order depends on its workers, and so do the draws of a generator in each.
    may_differ = not old.seeded_draws or any(_varies(x) for each in old.seeded_draws for x in each)
    return DataVerdict(False, harm or (None if may_differ else "the batches had other values"))


def _repeats(old: Digests, new: Digests) -> str | None:
    for before, now in [(old.draws, new.draws), (old.seeded_draws, new.seeded_draws)]:
        if _repeating_workers(now) > _repeating_workers(before):
            if not new.seeded_draws:
                return "the workers all gave the same samples"
            return "the workers all drew the same random numbers, from copies of one generator"
        if _repeats_passes(now) and not _repeats_passes(before):
            return "the second epoch repeated the random numbers of the first"
    return None


def _varies(digests: Sequence[int]) -> bool:
    return len(set(digests)) > 1


def _repeating_workers(passes: Sequence[Draws]) -> int:
    varying = [[tuple(worker) for worker in each if _varies(worker)] for each in passes]
    return sum(len(each) - len(set(each)) for each in varying)


def _repeats_passes(passes: Sequence[Draws]) -> bool:
    return bool(passes) and passes[0] == passes[1] and any(map(_varies, passes[0]))
