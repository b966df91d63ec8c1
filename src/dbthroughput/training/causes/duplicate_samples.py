"""Several workers or ranks deliver the same samples, so an epoch has each more than once.

It is reported even if the job keeps up. Each must be given its own part of the data.
"""

import ast
from itertools import combinations

from dbthroughput.training.profile import Place, WorkerPass
from dbthroughput.training.source import source_of
from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import BEYOND_CHANCE

_OWN_FILES = (
    "# In __iter__, and likewise by rank. All must list the files in one order, so shuffle later.",
    "worker = torch.utils.data.get_worker_info()",
    "files = files[worker.id :: worker.num_workers] if worker else files",
)


def find(symptoms: Symptoms) -> Finding | None:
    is_stream = not symptoms.loader or symptoms.loader.dataset == "iterable"
    return _in_streams(symptoms) if is_stream else _in_samplers(symptoms)


def _in_streams(symptoms: Symptoms) -> Finding | None:
    digests = symptoms.profile.digests
    firsts = {each.rank: each.pass_id for each in reversed(digests)}
    pairs = [
        (x, y)
        for x, y in combinations(digests, 2)
        if _are_of_one_pass(x, y, firsts) and _share_samples(digests[x], digests[y])
    ]
    if not pairs:
        return None
    in_workers, in_ranks = (
        any((x.rank == y.rank) == same for x, y in pairs) for same in (True, False)
    )
    parts = [f"{symptoms.workers} workers"] * in_workers + [f"{len(firsts)} ranks"] * in_ranks
    what = f"yields the same samples in each of {' and '.join(parts)}, so an epoch repeats them"
    fix = Fix("Give each its own part of the stream.", _OWN_FILES)
    return Finding(what, _place_of_the_stream(symptoms), None, fix, is_wrong_result=True)


def _are_of_one_pass(one: WorkerPass, other: WorkerPass, firsts: dict[int | None, int]) -> bool:
    if one.rank == other.rank:
        return one.pass_id == other.pass_id
    return firsts[one.rank] == one.pass_id and firsts[other.rank] == other.pass_id


def _share_samples(one: list[int], other: list[int]) -> bool:
    """Returns whether two workers share more samples than the repeats within each explain."""
    repeats = len(one) + len(other) - len(set(one)) - len(set(other))
    return len(set(one) & set(other)) >= BEYOND_CHANCE * max(1, repeats)


def _place_of_the_stream(symptoms: Symptoms) -> Place:
    if (dataset := symptoms.profile.holdings.get("")) and dataset.file:
        for node in ast.walk(source_of(dataset.file).definition(dataset.owner) or ast.Pass()):
            if isinstance(node, ast.FunctionDef) and node.name == "__iter__":
                return Place(dataset.file, node.lineno)
    return symptoms.place


def _in_samplers(symptoms: Symptoms) -> Finding | None:
    """Finds ranks that each draw all of one dataset. Ranks with other data may well do so."""
    loaders = list(symptoms.profile.loaders.values())
    prints = {each.fingerprint for each in loaders}
    have_one_dataset = len(loaders) > 1 and len(prints) == 1 and None not in prints
    if not (have_one_dataset and all(each.draws_all for each in loaders)):
        return None
    lines = (
        "# In place of shuffle=..., and with sampler.set_epoch(epoch) before each epoch:",
        f"sampler = torch.utils.data.DistributedSampler(dataset, shuffle={loaders[0].shuffles})",
        "DataLoader(dataset, ..., sampler=sampler)",
    )
    what = f"draws the whole dataset in each of {len(loaders)} ranks, so an epoch repeats it"
    return Finding(
        what, symptoms.place, None, Fix("Give each rank its own part.", lines), is_wrong_result=True
    )
