"""A loader's loop over each kind of value, with the usual library. Prints items and CPU seconds.

Usage: bare_codecs.py CHAIN LMDB WARMUP_SECONDS SECONDS
"""

import json
import pickle
import sys
import time
import zlib
from functools import partial

import lmdb
import msgpack
import msgpack_numpy
import numpy as np
from bare_loop import passes_per_second

from dbthroughput.system.process import settle_allocator, stir_heap


def ase_array(dictionary: dict) -> object:
    if "__ndarray__" in dictionary:
        shape, dtype, values = dictionary["__ndarray__"]
        return np.array(values, dtype).reshape(shape)
    return dictionary


DECODERS = {
    "pickle": pickle.loads,
    "msgpack": partial(msgpack.unpackb, object_hook=msgpack_numpy.decode),
    "zlib+json": lambda value: json.loads(zlib.decompress(value), object_hook=ase_array),
}

if __name__ == "__main__":
    chain, path, warmup, timed = sys.argv[1:]
    settle_allocator()  # as our workers do
    environment = lmdb.open(path, readonly=True, lock=False)
    transaction = environment.begin()

    def one_pass() -> None:
        decode = DECODERS[chain]
        for _key, value in transaction.cursor():
            decode(value)

    passes_per_second(one_pass, float(warmup))
    stir_heap()  # likewise
    start, cpu_before, passes = time.perf_counter(), time.process_time(), 0
    while time.perf_counter() - start < float(timed):
        one_pass()
        passes += 1
    print(passes * environment.stat()["entries"], time.process_time() - cpu_before)
