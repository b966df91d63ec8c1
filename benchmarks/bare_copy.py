"""A batched copy over the bindings, which checks nothing. Prints records per second.

Usage: bare_copy.py FROM_TYPE SOURCE TO_TYPE DESTINATION
"""

import sys
import time
from collections.abc import Iterable
from itertools import islice

import lmdb
import rocksdict
from bare_loop import open_scan

from dbthroughput.backends.leveldb.binding import plyvel

BATCH_SIZE = 1000
Batches = Iterable[list[tuple[bytes, bytes]]]


def to_lmdb(path: str, batches: Batches) -> None:
    with lmdb.open(path, map_size=1 << 40, lock=False, sync=False) as environment:
        for batch in batches:
            with environment.begin(write=True) as transaction:
                transaction.cursor().putmulti(batch)
        environment.sync(True)


def to_leveldb(path: str, batches: Batches) -> None:
    with plyvel.DB(path, create_if_missing=True) as database:
        for batch in batches:
            with database.write_batch() as writes:
                for key, value in batch:
                    writes.put(key, value)


def to_rocksdb(path: str, batches: Batches) -> None:
    database = rocksdict.Rdict(path, rocksdict.Options(raw_mode=True))
    for batch in batches:
        writes = rocksdict.WriteBatch(raw_mode=True)
        for key, value in batch:
            writes.put(key, value)
        database.write(writes)
    database.close()


if __name__ == "__main__":
    from_type, source, to_type, destination = sys.argv[1:]
    records, sizes = iter(open_scan(from_type, source)()), []
    batches = iter(lambda: list(islice(records, BATCH_SIZE)), [])
    start = time.perf_counter()
    write = {"lmdb": to_lmdb, "leveldb": to_leveldb, "rocksdb": to_rocksdb}[to_type]
    write(destination, (sizes.append(len(batch)) or batch for batch in batches))
    print(sum(sizes) / (time.perf_counter() - start))
