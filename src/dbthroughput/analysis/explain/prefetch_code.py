"""The lines that give a user's own Dataset the gain of --prefetch."""

from dbthroughput.measure.result import Result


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
