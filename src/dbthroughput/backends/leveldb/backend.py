"""The LevelDB backend. The binding is imported late: detection needs none."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends import shadowing
from dbthroughput.backends.contract import Backend, BackendOption
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.survey import Description, Strata
from dbthroughput.backends.table import Table
from dbthroughput.system.locks import is_held


class LevelDbBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {
        "verify_checksums": BackendOption(
            default="off", choices=("on", "off"), help="Check each block as it is read."
        )
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        return shadowing.has_manifest(path) and not shadowing.has_marks_of_rocksdb(path)

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return sorted(file for end in ("ldb", "sst", "log") for file in path.glob(f"[0-9]*.{end}"))

    def open(self) -> None:
        from dbthroughput.backends.leveldb.binding import BindingTable
        from dbthroughput.backends.leveldb.native_store import NativeStore
        from dbthroughput.backends.leveldb.shadow import fill_shadow

        self._shadow: Path | None = None
        self._in_use = is_held(self.path / "LOCK")
        fill = partial(fill_shadow, self.path, self._in_use)
        self._shadow, (contents, logs) = shadowing.make_shadow(self.path, fill, self.resources)
        self._table_files = contents.manifest.tables.values()
        last_record = next((log.last_record for log in reversed(logs) if log.size), b"")
        if self._in_use:
            self.warn("in-use", shadowing.IN_USE)
        elif torn := [log.name for log in logs if log.is_torn]:
            self.warn("torn-log", shadowing.torn_warning(torn[0]))
        elif sign := contents.missing_log(last_record):
            self.warn("missing-log", f"{sign}, {shadowing.MISSING_LOG}")
        verify_checksums = self.options["verify_checksums"] == "on"
        if self._native:
            self._native_store = NativeStore(self._shadow, verify_checksums, self.resources)
        else:
            self._table = BindingTable(self._shadow, verify_checksums, self._lean, self.resources)

    def open_cursor(self, table: str) -> Cursor:
        return self._table.ordered_cursor()

    def _open_table(self, table: str) -> Table:
        return self._table

    def _open_native_cursor(self, table: str) -> RecordSource:
        return self._native_store.cursor()

    def _why_keys_fetch_values(self, table: str) -> str:
        return shadowing.VALUES_IN_BLOCKS

    def _describe(self) -> Description:
        return Description(table_files=[(file.level, file.size) for file in self._table_files])

    def _strata(self, table: str) -> Strata:
        return Strata.between(file.smallest_key for file in self._table_files)

    def _explain(self, error: Exception) -> str:
        if not (error.args and isinstance(error.args[0], bytes)):
            return super()._explain(error)
        status = os.fsdecode(error.args[0]).replace(str(self._shadow), str(self.path))
        shadowing.require_room(status)
        if "bad block type" in status:
            return (
                "a table uses an unknown compression, or is damaged (bad block type); "
                "only Snappy can be read, so export it with the program that made it"
            )
        if "Corruption" in status:
            return f"a table or log is damaged ({status}); {shadowing.ADVICE}"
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
    def _compact(cls, path: Path) -> None:
        from dbthroughput.backends.leveldb.binding import compact_database

        compact_database(path)

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        from dbthroughput.backends.leveldb.binding import VERSIONS

        return dict(VERSIONS)
