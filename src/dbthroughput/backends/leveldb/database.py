"""An open LevelDB, on either engine."""

import os
from pathlib import Path

from dbthroughput.backends.inspecting import Description, Inspecting, Strata
from dbthroughput.backends.leveldb.binding import BindingTable
from dbthroughput.backends.leveldb.native_store import NativeStore
from dbthroughput.backends.leveldb.shadow import fill_shadow
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.support.shadowing import ADVICE, ShadowedDatabase
from dbthroughput.backends.table import Table


class LevelDb(ShadowedDatabase, Inspecting):
    def open(self) -> None:
        shadow, (contents, logs) = self._make_shadow(fill_shadow)
        self._table_files = contents.manifest.tables.values()
        last_record = next((log.last_record for log in reversed(logs) if log.size), b"")
        torn = [log.name for log in logs if log.is_torn]
        self._warn_of_logs(torn, None if torn else contents.missing_log(last_record))
        self._open_engine(shadow)

    def table(self, name: str) -> Table:
        return self._table

    def describe(self) -> Description:
        return Description(table_files=[(file.level, file.size) for file in self._table_files])

    def strata(self, table: str) -> Strata:
        return Strata.between(file.smallest_key for file in self._table_files)

    def explain(self, error: Exception) -> str:
        if not (error.args and isinstance(error.args[0], bytes)):
            return super().explain(error)
        status = self._in_users_terms(os.fsdecode(error.args[0]))
        if "bad block type" in status:
            return (
                "a table uses an unknown compression, or is damaged (bad block type); "
                "only Snappy can be read, so export it with the program that made it"
            )
        if "Corruption" in status:
            return f"a table or log is damaged ({status}); {ADVICE}"
        if self._in_use and "No such file" in status:
            return f"its owner compacted a table away ({status}); pause the writer"
        return status

    def _open_engine(self, shadow: Path) -> None:
        self._table = BindingTable(shadow, self.verified, self.lean, self.resources)


class NativeLevelDb(LevelDb):
    def source(self, name: str) -> RecordSource:
        return self._store.cursor()

    def _open_engine(self, shadow: Path) -> None:
        self._store = NativeStore(shadow, self.verified, self.resources)
