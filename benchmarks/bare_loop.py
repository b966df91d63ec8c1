"""The least that Python can do with each record. Prints passes per second.

Usage: bare_loop.py TYPE PATH WARMUP_SECONDS SECONDS
It opens LevelDB directly, which writes: give it only databases made for the benchmark.
"""

import mmap
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

Scan = Callable[[], Iterable[tuple[bytes, bytes]]]


def open_scan(backend: str, path: str) -> Scan:
    if backend == "lmdb":
        import lmdb

        return lmdb.open(path, readonly=True, lock=False).begin().cursor
    if backend == "leveldb":
        from dbthroughput.backends.leveldb.binding import plyvel

        return plyvel.DB(path).iterator
    # minidb has no binding, so our parser stands in for one.
    from dbthroughput.backends.minidb.format import parse_records

    with Path(path).open("rb") as file:
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return lambda: parse_records(content)


def passes_per_second(scan: Scan, seconds: float) -> float:
    passes, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _key, _value in scan():
            pass
        passes += 1
    return passes / elapsed


if __name__ == "__main__":
    backend, path, warmup, timed = sys.argv[1:]
    scan = open_scan(backend, path)
    passes_per_second(scan, float(warmup))
    print(passes_per_second(scan, float(timed)))
