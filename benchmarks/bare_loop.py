"""The least that Python can do with each record. Prints passes per second.

Usage: bare_loop.py TYPE PATH WARMUP_SECONDS SECONDS
The type lmdb-get fetches shuffled keys with txn.get.
It opens LevelDB directly, which writes: give it only databases made for the benchmark.
"""

import mmap
import random
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from dbthroughput.backends.leveldb.binding import plyvel
from dbthroughput.system.process import settle_allocator, stir_heap

Scan = Callable[[], Iterable[tuple[bytes, bytes]]]


def open_scan(backend: str, path: str) -> Scan:
    if backend == "lmdb":
        import lmdb

        return lmdb.open(path, readonly=True, lock=False).begin().cursor
    if backend == "leveldb":
        return plyvel.DB(path).iterator
    if backend == "rocksdb":
        from rocksdict import AccessType, Options, Rdict

        return Rdict(path, Options(raw_mode=True), access_type=AccessType.read_only()).items
    # minidb has no binding, so our parser stands in for one.
    from dbthroughput.backends.minidb.format import parse_records

    with Path(path).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return lambda: parse_records(content)


def scanning(scan: Scan) -> Callable[[], None]:
    def one_pass() -> None:
        for _key, _value in scan():
            pass

    return one_pass


def getting_shuffled(path: str) -> Callable[[], None]:
    import lmdb

    transaction = lmdb.open(path, readonly=True, lock=False).begin()
    keys = list(transaction.cursor().iternext(values=False))
    random.Random(0).shuffle(keys)

    def one_pass() -> None:
        get = transaction.get
        for key in keys:
            get(key)

    return one_pass


def passes_per_second(one_pass: Callable[[], None], seconds: float) -> float:
    passes, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        one_pass()
        passes += 1
    return passes / elapsed


if __name__ == "__main__":
    mode, path, warmup, timed = sys.argv[1:]
    settle_allocator()  # as our workers do
    one_pass = getting_shuffled(path) if mode == "lmdb-get" else scanning(open_scan(mode, path))
    passes_per_second(one_pass, float(warmup))
    stir_heap()  # likewise
    print(passes_per_second(one_pass, float(timed)))
