"""The LevelDB backend. The binding is imported late: detection needs none."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends.contract import Backend, BackendOption
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.table import Table
from dbthroughput.errors import DatabaseError
from dbthroughput.system.locks import is_held

_IS_ROCKSDB = "it looks like RocksDB, which is not LevelDB and has no backend here"


def _is_rocksdb(folder: Path) -> bool:
    return (folder / "IDENTITY").exists() or any(folder.glob("OPTIONS-[0-9]*"))


class LevelDbBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {
        "verify_checksums": BackendOption(
            default="off", choices=("on", "off"), help="Check each block as it is read."
        )
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        if not ((path / "CURRENT").exists() or any(path.glob("MANIFEST-[0-9]*"))):
            return False
        if _is_rocksdb(path):
            raise DatabaseError(path, _IS_ROCKSDB)
        return True

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return sorted(file for end in ("ldb", "sst", "log") for file in path.glob(f"[0-9]*.{end}"))

    def open(self) -> None:
        from dbthroughput.backends.leveldb.binding import BindingTable
        from dbthroughput.backends.leveldb.native_store import NativeStore
        from dbthroughput.backends.leveldb.shadow import make_shadow

        self._shadow: Path | None = None
        self._in_use = is_held(self.path / "LOCK")
        if _is_rocksdb(self.path):
            raise Fault(_IS_ROCKSDB)
        self._shadow, contents = make_shadow(self.path, self._in_use, self.resources)
        if self._in_use:
            self.warn(
                "in-use",
                "Another process has this database open. This reads it as it was at the start, "
                "and shares the storage with that process: stop it for an undisturbed number.",
            )
        if contents.lacks_log:
            self.warn(
                "missing-log",
                f"The log {contents.manifest.log_number:06}.log is missing, and with it any "
                "records that were not yet in a table. Copy the *.log files too.",
            )
        verify_checksums = self.options["verify_checksums"] == "on"
        if self._native:
            self._native_store = NativeStore(self._shadow, verify_checksums, self.resources)
        else:
            self._table = BindingTable(self._shadow, verify_checksums, self.resources)

    def open_cursor(self, table: str) -> Cursor:
        return self._table.ordered_cursor()

    def _open_table(self, table: str) -> Table:
        return self._table

    def _open_native_cursor(self, table: str) -> RecordSource:
        return self._native_store.cursor()

    def _explain(self, error: Exception) -> str:
        if not (error.args and isinstance(error.args[0], bytes)):
            return super()._explain(error)
        status = os.fsdecode(error.args[0]).replace(str(self._shadow), str(self.path))
        if "bad block type" in status:
            return (
                "a table uses an unknown compression, or is damaged (bad block type); "
                "only Snappy can be read, so export it with the program that made it"
            )
        if "Corruption" in status:
            return f"a table or log is damaged ({status}); restore the database from a good copy"
        if self._in_use and "No such file" in status:
            return f"its owner compacted a table away ({status}); pause the writer"
        return status

    @classmethod
    def _require_native(cls) -> None:
        from dbthroughput.backends.leveldb.native_store import c_functions

        c_functions()

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        from dbthroughput.backends.leveldb.binding import write_database

        write_database(path, records)

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        from dbthroughput.backends.leveldb.binding import VERSIONS

        return dict(VERSIONS)
