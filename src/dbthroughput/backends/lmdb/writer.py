"""Creates an LMDB."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import lmdb

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.format import Tables
from dbthroughput.backends.lmdb.binding import format_arguments
from dbthroughput.backends.lmdb.opening import DATA_NAME, MAX_TABLES
from dbthroughput.backends.support.batches import ascends
from dbthroughput.backends.support.unique_keys import unique_batches

_PROBE_BYTES = 1 << 20


def write_database(path: bytes, tables: Tables) -> None:
    try:
        _write_tables(path, tables)
    except lmdb.Error:
        # LMDB calls any write that falls short an I/O error. One more tells the true cause.
        with Path(os.fsdecode(path), DATA_NAME).open("ab") as file:
            file.write(bytes(_PROBE_BYTES))
        raise


def _write_tables(path: bytes, tables: Tables) -> None:
    # The 0.9 format, which every reader of LMDB can open.
    with lmdb.open(
        path, lock=False, sync=False, max_dbs=MAX_TABLES, **format_arguments(is_1_0=False)
    ) as environment:
        for name, records in tables:
            _write_table(environment, name, records)
        environment.sync(True)


def _write_table(environment: lmdb.Environment, name: str, records: Iterable[Record]) -> None:
    try:
        table = _growing(environment, partial(environment.open_db, os.fsencode(name) or None))
    except (lmdb.IncompatibleError, lmdb.BadValsizeError):
        raise Fault(f"LMDB cannot name a table {name!r}: that is too long, or a key") from None

    def stored(key: bytes) -> object:
        with environment.begin(table, buffers=True) as transaction:
            return (key and transaction.get(key) is not None) or None

    for batch in unique_batches(records, stored, "LMDB"):
        try:
            _growing(environment, partial(_write_batch, environment, table, batch))
        except lmdb.BadValsizeError:
            longest = environment.max_key_size()
            for key, _ in batch:
                if not 0 < len(key) <= longest:
                    raise Fault(
                        f"LMDB cannot hold the record {name_of_key(key)}: "
                        f"its keys have 1 to {longest} bytes, not {len(key)}"
                    ) from None
            raise


def _write_batch(environment: lmdb.Environment, table: Any, batch: list[Record]) -> None:
    with environment.begin(table, write=True) as transaction:
        cursor = transaction.cursor()
        cursor.putmulti(batch, append=ascends(batch, cursor.key() if cursor.last() else None))


def _growing(environment: lmdb.Environment, write: Callable[[], Any]) -> Any:
    while True:
        try:
            return write()
        except lmdb.MapFullError:
            environment.set_mapsize(2 * environment.info()["map_size"])
