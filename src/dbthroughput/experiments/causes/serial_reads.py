"""Shuffled records are fetched one at a time, so storage idles between them.

Prefetching keeps many reads in flight. A loader gets the same from `get_many`.
"""

from collections.abc import Iterator

from dbthroughput.analysis.evidence import Change, Evidence
from dbthroughput.backends.format import Capability
from dbthroughput.experiments.causes import with_options
from dbthroughput.measure.result import Result
from dbthroughput.measure.workload import USUAL_PREFETCH

# PyTorch's own never calls __getitems__ of its parts.
CONCATENATING_CODE = (
    "",
    "class BatchedConcat(torch.utils.data.ConcatDataset):  # use it in place of ConcatDataset",
    "    def __getitems__(self, indices):",
    "        found = {}",
    "        for dataset, end in zip(self.datasets, self.cumulative_sizes):",
    "            start = end - len(dataset)",
    "            if own := [i for i in indices if start <= i < end]:",
    "                found.update(zip(own, dataset.__getitems__([i - start for i in own])))",
    "        return [found[i] for i in indices]",
)


def changes(evidence: Evidence) -> Iterator[Change]:
    workload = evidence.workload
    is_open_to_it = workload.order != "sequential" and workload.read == "records"
    can = Capability.PREFETCH in evidence.capabilities and workload.prefetch < USUAL_PREFETCH
    if is_open_to_it and can and evidence.storage_matters and not evidence.result.summary.remote:
        change = with_options(evidence, "prefetch", rank=-1, prefetch=USUAL_PREFETCH)
        yield change._replace(code=code_for(evidence.result))


def code_for(result: Result, direct: bool = False) -> tuple[str, ...]:
    database, tables = result.database, result.workload.table
    opening = (
        f"dbthroughput.open_db({database.path!r}, type={database.type!r}{', direct=True' * direct})"
    )
    table = f", table={tables[0]!r}" if tables else ""
    keys, parts = "keys = [self.keys[i] for i in indices]", ""
    if database.parts > 1:
        keys = "parts, keys = zip(*(self.keys[i] for i in indices))  # a part's number or path"
        parts = ", part=parts"
    return (
        "def __getitems__(self, indices):  # a DataLoader calls this once for each batch",
        "    if self.db is None:  # so each worker opens its own",
        f"        self.db = {opening}",
        f"    {keys}",
        f"    return [self.decode(value) for value in self.db.get_many(keys{table}{parts})]",
    )
