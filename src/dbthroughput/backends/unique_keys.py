"""Keeps an engine from silently replacing one record by another with the same key."""

from collections.abc import Callable, Iterable, Iterator

from dbthroughput.backends.batches import ascends, in_batches
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key


def unique_batches(
    records: Iterable[Record], stored: Callable[[bytes], object], engine: str
) -> Iterator[list[Record]]:
    """`stored` looks a key up among the batches so far. Ascending keys never need it."""
    largest: bytes | None = None
    for batch in in_batches(records):
        if ascends(batch, largest):
            largest = batch[-1][0]
        else:
            keys: set[bytes] = set()
            for key, _ in batch:
                if key in keys or (
                    largest is not None and key <= largest and stored(key) is not None
                ):
                    raise repeated_key(key, engine)
                keys.add(key)
            largest = max(largest or b"", max(keys))
        yield batch


def repeated_key(key: bytes, engine: str) -> Fault:
    return Fault(
        f"{engine} cannot hold a second record with the key {name_of_key(key)}; minidb can"
    )
