"""The lines that give a user's own Dataset the gain of --prefetch."""

from dbthroughput.measure.result import Result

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


def prefetch_code(result: Result) -> tuple[str, ...]:
    database, tables = result.database, result.workload.table
    opening = f"dbthroughput.open_db({database.path!r}, type={database.type!r})"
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
