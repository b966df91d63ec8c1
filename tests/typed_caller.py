"""`make lint` has mypy check this, to show that the public API's types reach its callers."""

import dbthroughput

rate: float = dbthroughput.run("db", passes=1).summary.items_per_second
key: bytes = dbthroughput.open_db("db").cursor().key()
dbthroughput.open_db("db").get_many(["text"])  # type: ignore[list-item]
