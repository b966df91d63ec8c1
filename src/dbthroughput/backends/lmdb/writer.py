"""Creates an LMDB."""

from collections.abc import Iterable

import lmdb

from dbthroughput.backends.batches import in_batches
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault


def write_database(path: bytes, records: Iterable[Record]) -> None:
    # The 0.9 format, which every reader of LMDB can open.
    with lmdb.open(path, lock=False, sync=False, lib_version=0) as environment:
        longest_key = environment.max_key_size()
        for batch in in_batches(records):
            for key, _ in batch:
                if not 0 < len(key) <= longest_key:
                    raise Fault(f"LMDB keys have 1 to {longest_key} bytes, not {len(key)}")
            while not _write_batch(environment, batch):
                environment.set_mapsize(2 * environment.info()["map_size"])
        environment.sync(True)


def _write_batch(environment: lmdb.Environment, batch: list[Record]) -> bool:
    """False if the map is too small."""
    try:
        with environment.begin(write=True) as transaction:
            consumed, added = transaction.cursor().putmulti(batch, overwrite=False)
            if added < consumed:
                raise Fault("LMDB cannot hold two records with the same key")
    except lmdb.MapFullError:
        return False
    return True
