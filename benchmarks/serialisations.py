"""The codecs of nested samples, against a bare loop with the usual library."""

import json
import pickle
import sys
import zlib
from functools import partial
from itertools import product, starmap
from pathlib import Path

import lmdb
import msgpack
import msgpack_numpy
import numpy as np
from harness import (
    AT_ONCE_FLAGS,
    DBTHROUGHPUT,
    HERE,
    RATIO_TITLES,
    WORK,
    compare_at_once,
    print_table,
)

RECORDS, PAIRS = 2000, 11


def _as_ase_does(array: np.ndarray) -> object:
    return {"__ndarray__": [array.shape, array.dtype.name, array.ravel().tolist()]}


ENCODERS = {
    "pickle": pickle.dumps,
    "msgpack": partial(msgpack.packb, default=msgpack_numpy.encode),
    "zlib+json": lambda sample: zlib.compress(json.dumps(sample, default=_as_ase_does).encode()),
}


def graph(source: np.random.Generator) -> dict:
    atoms = source.integers(20, 121)
    return {"pos": source.random((atoms, 3), "f4"), "z": source.integers(1, 90, atoms), "y": 0.5}


def tokens(source: np.random.Generator) -> dict:
    return {"id": "sample", "label": 1, "tokens": source.integers(0, 50_000, 128).tolist()}


def tiny(source: np.random.Generator) -> dict:
    return {"id": "sample", "label": int(source.integers(10))}


def written(chain: str, make_sample, records: int = RECORDS) -> Path:
    path = WORK / f"{records}-{make_sample.__name__}-{chain}.lmdb"
    if not path.exists():
        source = np.random.default_rng(0)
        with lmdb.open(str(path), map_size=1 << 34) as store, store.begin(write=True) as writing:
            for index in range(records):
                writing.put(b"%d" % index, ENCODERS[chain](make_sample(source)))
    return path


def codecs() -> None:
    def row(make_sample, chain: str) -> list[object]:
        path = written(chain, make_sample)
        ours = [DBTHROUGHPUT, "run", path, "--decode", chain, *AT_ONCE_FLAGS]
        bare = [sys.executable, HERE / "bare_codecs.py", chain, path, 0.4, 1]
        found = compare_at_once(ours, bare, PAIRS)
        return [make_sample.__name__, f"`{chain}`", *found.cells(",.0f")]

    titles = ["sample", "`--decode`", "ours, items/s", "bare loop, items/s", *RATIO_TITLES]
    print_table(titles, starmap(row, product([graph, tokens, tiny], ENCODERS)))
