"""Groups records for an engine's batched writes, in bounded memory."""

from collections.abc import Iterable, Iterator

from dbthroughput.backends.cursor import Record

_BATCH_BYTES = 16 << 20
_BYTES_PER_RECORD_OBJECT = 150


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    for record in records:
        batch.append(record)
        size += len(record[0]) + len(record[1]) + _BYTES_PER_RECORD_OBJECT
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
