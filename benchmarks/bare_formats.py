"""Scans a file with its usual library. Prints the items and the CPU seconds after a warm-up.

Usage: bare_formats.py tfrecord|tar|parquet FILE VALUE_SIZE
"""

import sys
import time
from collections.abc import Iterator
from itertools import count, islice

from dbthroughput.system.process import settle_allocator


def tfrecord(path: str, value_size: int) -> Iterator[int]:
    from tfrecord import tfrecord_iterator

    return _counted(tfrecord_iterator(path))


def tar(path: str, value_size: int) -> Iterator[int]:
    from webdataset import WebDataset

    return _counted(iter(WebDataset(path, shardshuffle=False)))


def parquet(path: str, value_size: int) -> Iterator[int]:
    """Small buffers, small batches and `to_numpy` are the quickest way to `bytes`."""
    from pyarrow.parquet import ParquetFile

    rows = 1 + (1 << 20) // value_size
    file = ParquetFile(path, buffer_size=64 << 10, pre_buffer=False)
    for batch in file.iter_batches(rows, columns=["value"], use_threads=False):
        for _ in batch.column(0).to_numpy(zero_copy_only=False):
            pass
        yield len(batch)


def _counted(records: Iterator[object]) -> Iterator[int]:
    while batch := sum(1 for _ in islice(records, 64)):
        yield batch


if __name__ == "__main__":
    kind, path, value_size = sys.argv[1:]
    settle_allocator()
    batches = (size for _ in count() for size in globals()[kind](path, int(value_size)))
    next(batches)  # which imports the library
    for seconds in (0.3, 1):
        items, start, deadline = 0, time.process_time(), time.monotonic() + seconds
        while time.monotonic() < deadline:
            items += next(batches)
    print(items, time.process_time() - start)
