"""Reads and writes RocksDB through rocksdict. Never hand it a user's folder: it writes on open."""

import resource
import sys
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dbthroughput.backends.contract import DEFAULT_TABLE
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.rocksdb.remembering import Remembering
from dbthroughput.backends.rocksdb.shadow import DEFAULT_FAMILY
from dbthroughput.backends.table import Getter, Table
from dbthroughput.backends.unique_keys import unique_batches

try:
    import rocksdict
except ImportError as error:
    raise Fault(
        f"RocksDB needs the extra 'rocksdb' ({error}); "
        f"run: {sys.executable} -m pip install rocksdict"
    ) from None

VERSIONS = {"rocksdict": version("rocksdict")}

_FEWEST_OPEN_FILES = 20  # RocksDB keeps the index of each open table
_WRITE_BUFFER_BYTES = 16 << 20  # a writer holds two


def saved_options(shadow: Path) -> dict[str, Any] | None:
    """For each column family."""
    try:
        return rocksdict.Options.load_latest(str(shadow), ignore_unknown_options=True)[1]
    except Exception:  # rocksdict raises nothing narrower
        return None


def open_families(shadow: Path, saved: dict[str, Any] | None, lean: bool) -> dict[str, Any]:
    """Each column family, by its name."""
    path = str(shadow)
    # The MANIFEST decides which there are: a read-only open would leave out any that is not named.
    names = rocksdict.Rdict.list_cf(path)
    families = {name: (saved or {}).get(name) or _raw_options() for name in names}
    options = _raw_options()
    # By default, replay stops at a damaged log without a word.
    options.set_wal_recovery_mode(rocksdict.DBRecoveryMode.tolerate_corrupted_tail_records())
    # By default every table is opened at once, which a large database has too many for.
    half_the_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
    options.set_max_open_files(_FEWEST_OPEN_FILES if lean else half_the_limit)
    database = rocksdict.Rdict(path, options, families, rocksdict.AccessType.read_only())
    return {name: database.get_column_family(name) for name in families}


class FamilyTable(Table):
    """Holds no position, so readers can share it."""

    def __init__(self, family: Any, is_sorted: bool) -> None:
        self.is_sorted = is_sorted
        self._family = family
        self._read_options = rocksdict.ReadOptions()
        # Otherwise, with a prefix extractor, a scan can end where the prefix does.
        self._read_options.set_total_order_seek(True)

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        items = self._family.items(from_key=start, read_opt=self._read_options)
        return Remembering(items, lambda last: self._confirm_end(start, last and last[0]))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterable[bytes | Record]:
        if not keys_only:
            return self.records(start)
        keys = self._family.keys(from_key=start, read_opt=self._read_options)
        return Remembering(keys, lambda last: self._confirm_end(start, last))

    def getter(self, keys_only: bool) -> Getter:
        get: Getter = self._family.get
        return get

    def _confirm_end(self, start: bytes | None, last: bytes | None) -> None:
        """The quick iterators end silently at an error. The slow one tells, at the same place."""
        iterator = self._family.iter(self._read_options)
        if last is not None:
            iterator.seek(last)
            if iterator.valid():
                iterator.next()
        elif start is not None:
            iterator.seek(start)
        else:
            iterator.seek_to_first()
        iterator.status()
        if iterator.valid():
            raise Fault("a scan ended early, at an error that did not recur; check the storage")


def write_database(path: Path, tables: Iterable[tuple[str, Iterable[Record]]]) -> None:
    options = _raw_options()
    options.set_max_open_files(_FEWEST_OPEN_FILES)
    database = rocksdict.Rdict(str(path), options)
    try:
        for name, records in tables:
            _write_family(database, name, records)
    finally:
        database.close()


def _write_family(database: Any, name: str, records: Iterable[Record]) -> None:
    if name == DEFAULT_FAMILY:
        raise Fault(f"RocksDB cannot hold a table named {name!r}; copy it alone, with --table")
    family = (
        database if name == DEFAULT_TABLE else database.create_column_family(name, _raw_options())
    )
    handle = database.get_column_family_handle(name or DEFAULT_FAMILY)
    unlogged: Any = rocksdict.WriteOptions()
    unlogged.disable_wal = True
    for batch in unique_batches(records, family.get, "RocksDB"):
        writes = rocksdict.WriteBatch(raw_mode=True)
        writes.set_default_column_family(handle)
        for key, value in batch:
            writes[key] = value
        database.write(writes, unlogged)
    family.flush()


def compact_database(path: Path) -> None:
    database = rocksdict.Rdict(str(path), _raw_options())
    database.compact_range(None, None)
    database.close()


def _raw_options() -> Any:
    """In any other mode, values are unpickled."""
    options = rocksdict.Options(raw_mode=True)
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    return options
