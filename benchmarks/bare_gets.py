"""Fetches shuffled batches of 64 keys from an LMDB. Prints the records and their seconds.

Usage: bare_gets.py get_many|direct|get|get-without-readahead cold|warm LMDB COUNT
"""

import random
import sys
import time
from pathlib import Path

import lmdb

import dbthroughput
from dbthroughput.system import page_cache
from dbthroughput.system.process import settle_allocator

BATCH_SIZE = 64


def keys_of(path: str) -> list[bytes]:
    with lmdb.open(path, readonly=True, lock=False, readahead=False) as environment:
        return list(environment.begin().cursor().iternext(values=False))


def fetcher(way: str, path: str):
    if way in ("get_many", "direct"):
        return dbthroughput.open_db(path, direct=way == "direct").get_many
    transaction = lmdb.open(path, readonly=True, lock=False, readahead=way == "get").begin()
    return lambda keys: [transaction.get(key) for key in keys]


if __name__ == "__main__":
    way, cache, path, count = sys.argv[1:]
    settle_allocator()
    keys = random.sample(keys_of(path), int(count))
    (page_cache.evict if cache == "cold" else page_cache.load)([Path(path, "data.mdb")])
    fetch = fetcher(way, path)
    clock, wanted = (time.perf_counter, keys) if cache == "cold" else (time.process_time, keys * 4)
    for each in [wanted] if cache == "cold" else [keys, wanted]:  # the first maps the pages
        start = clock()
        for first in range(0, len(each), BATCH_SIZE):
            values = fetch(each[first : first + BATCH_SIZE])
    print(len(wanted), clock() - start)
