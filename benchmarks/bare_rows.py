"""Reads rows with each format's own library, and prints rows a second.

Usage: bare_rows.py LOOP PATH ORDER SECONDS. With the order `cold`, the last is a number of rows.
A scan takes large slices, and each row's bytes are copied or decoded once.
"""

import gzip
import json
import random
import struct
import sys
import time
from itertools import accumulate, cycle
from pathlib import Path

import numpy as np

SLICE = 320  # rows of about 1 MB


def of_arrays(arrays, copy=lambda cells: cells):
    count = len(arrays[0]) if hasattr(arrays[0], "__len__") else arrays[0].shape[0]

    def scan():
        for start in range(0, count, SLICE):
            yield min(len(copy(array[start : start + SLICE])) for array in arrays)

    def fetch(row):
        for array in arrays:
            copy(array[row])

    return count, scan, fetch


def hdf5(path):
    import h5py

    return of_arrays(list(h5py.File(path).values()))


def groups(path):
    import h5py

    names = list(file := h5py.File(path))

    def fetch(row):
        return {name: array[()] for name, array in file[names[row]].items()}

    return len(names), lambda: (fetch(row) and 1 for row in range(len(names))), fetch


def zarr(path):
    import zarr

    return of_arrays([array for _, array in zarr.open_group(path, mode="r").arrays()])


def npy(path):
    return of_arrays([np.load(path, mmap_mode="r")], np.array)


def windows(path):
    return of_arrays([np.memmap(path, "u2", "r").reshape(-1, 1024)], np.array)


def megatron(path):
    index = path.with_suffix(".idx").read_bytes()
    (count,) = struct.unpack_from("<Q", index, 18)
    sizes, starts = (
        np.frombuffer(index, "i4", count, 34),
        np.frombuffer(index, "i8", count, 34 + 4 * count),
    )
    content = memoryview(np.memmap(path, mode="r"))

    def fetch(row):
        return np.frombuffer(content, "u2", sizes[row], starts[row]).copy()

    return count, lambda: (fetch(row) is not None for row in range(count)), fetch


def arrow(path):
    import pyarrow as pa

    batches = list(pa.ipc.open_stream(pa.memory_map(str(path))))

    def scan():
        for batch in pa.ipc.open_stream(pa.OSFile(str(path))):
            yield len(batch)

    def fetch(row):
        return batches[row // 1000].slice(row % 1000, 1).serialize()

    return sum(map(len, batches)), scan, fetch


def jsonl(path):
    opener = gzip.open if path.suffix == ".gz" else open
    file = opener(path, "rb")
    starts = [0, *accumulate(map(len, file))]

    def scan():
        with opener(path, "rt") as lines:
            for line in lines:
                json.loads(line)
                yield 1

    def fetch(row):
        file.seek(starts[row])
        return json.loads(file.readline())

    return len(starts) - 1, scan, fetch


def delta(path):
    import deltalake

    dataset = deltalake.DeltaTable(path).to_pyarrow_dataset()
    return (
        dataset.count_rows(),
        lambda: map(len, dataset.to_batches(use_threads=False)),
        lambda row: dataset.take([row], use_threads=False),
    )


def steps(order, count, scan, fetch):
    """Gives the rows of each step."""
    while order == "sequential":
        yield from scan()
    for row in cycle(random.sample(range(count), count)):
        fetch(row)
        yield 1


def rate(reading, seconds, most_rows=float("inf")):
    done, batch, start = 0, 1, time.perf_counter()
    while (taken := time.perf_counter() - start) < seconds and done < most_rows:
        done += sum(next(reading) for _ in range(batch))
        batch = min(64, batch * 2) if taken < seconds / 50 else batch
    return done / taken


if __name__ == "__main__":
    loop, path, order, amount = sys.argv[1:]
    reading = steps(order, *globals()[loop](Path(path)))
    if order == "cold":
        print(rate(reading, 1e3, float(amount)), flush=True)
    else:
        rate(reading, 0.3)
        print(rate(reading, float(amount)), flush=True)
