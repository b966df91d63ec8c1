"""Several workers or ranks deliver the same samples, so an epoch has each more than once.

It is reported even if the job keeps up. The edit makes the epoch right, and so is not timed.
"""

import ast
from collections.abc import Iterable
from itertools import combinations

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import Place, source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.measure.survey import Maker

IS_A_WRONG_RESULT = True

_FEWEST_SHARED, _BEYOND_CHANCE = 8, 10
_SHARDED = '''
    import itertools
    import torch.distributed
    import torch.utils.data


    class Sharded(torch.utils.data.IterableDataset):
        """Gives each worker its own samples. To give each its own files is quicker still."""

        def __init__(self, dataset, rank=0, ranks=1):
            self.dataset, self.rank, self.ranks = dataset, rank, ranks

        def __iter__(self):
            worker = torch.utils.data.get_worker_info()
            own, workers = (worker.id, worker.num_workers) if worker else (0, 1)
            first, stride = self.rank * workers + own, self.ranks * workers
            return itertools.islice(self.dataset, first, None, stride)
'''
_BY_RANK = ", torch.distributed.get_rank(), torch.distributed.get_world_size()"
_OWN_FILES = (
    "# In __iter__, before any shuffling, and likewise by rank:",
    "worker = torch.utils.data.get_worker_info()",
    "files = files[worker.id :: worker.num_workers] if worker else files",
)


def find(symptoms: Symptoms) -> Finding | None:
    return _in_streams(symptoms) or _in_samplers(symptoms)


def _in_streams(symptoms: Symptoms) -> Finding | None:
    digests = symptoms.survey.digests
    firsts = {maker.rank: maker.pass_id for maker in reversed(digests)}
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
    fix = Fix("Give each its own part of the stream.", lines=_OWN_FILES)
    is_in_step = all(_start_alike(digests[x], digests[y]) for x, y in pairs)
    if is_in_step and symptoms.loader and (in_workers or symptoms.workers < 2):
        fix = Fix(
            fix.sentence, (), (("dataset", f"Sharded({{}}{_BY_RANK * in_ranks})"),), (_SHARDED,)
        )
    return Finding(what, _place_of_the_stream(symptoms), None, fix)


def _are_of_one_pass(one: Maker, other: Maker, firsts: dict[int | None, int]) -> bool:
    if one.rank == other.rank:
        return one.pass_id == other.pass_id
    return firsts[one.rank] == one.pass_id and firsts[other.rank] == other.pass_id


def _share_samples(one: list[int], other: list[int]) -> bool:
    """Samples that are often alike are so within one worker, too."""
    repeats = len(one) + len(other) - len(set(one)) - len(set(other))
    return len(set(one) & set(other)) >= max(_FEWEST_SHARED, _BEYOND_CHANCE * repeats)


def _start_alike(one: Iterable[int], other: Iterable[int]) -> bool:
    return all(x == y for x, y in zip(one, other, strict=False))


def _place_of_the_stream(symptoms: Symptoms) -> Place:
    if (dataset := symptoms.survey.holdings.get("")) and dataset.file:
        for node in ast.walk(source_of(dataset.file).definition(dataset.owner) or ast.Pass()):
            if isinstance(node, ast.FunctionDef) and node.name == "__iter__":
                return Place(dataset.file, node.lineno)
    return symptoms.place


def _in_samplers(symptoms: Symptoms) -> Finding | None:
    """Ranks that each hold other data may well draw all of it."""
    loaders = list(symptoms.survey.loaders.values())
    prints = {each.fingerprint for each in loaders}
    if (
        len(loaders) < 2
        or len(prints) > 1
        or None in prints
        or not all(x.draws_all for x in loaders)
    ):
        return None
    lines = (
        "# In place of shuffle=..., and with sampler.set_epoch(epoch) before each epoch:",
        f"sampler = torch.utils.data.DistributedSampler(dataset, shuffle={loaders[0].shuffles})",
        "DataLoader(dataset, ..., sampler=sampler)",
    )
    what = f"draws the whole dataset in each of {len(loaders)} ranks, so an epoch repeats it"
    return Finding(what, symptoms.place, None, Fix("Give each rank its own part.", lines=lines))
