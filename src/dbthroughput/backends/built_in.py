"""Gives a built-in format the public face that `open_db` returns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.database import Database, Opening, only_table, select_tables
from dbthroughput.backends.fetcher import Fetcher
from dbthroughput.backends.format import Format, Writing
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.backends.table_chain import TableChain


def backend_class(format: Format) -> type[Backend]:
    class BuiltInBackend(Backend):
        known_options = format.options
        detect, data_files = staticmethod(format.detect), staticmethod(format.data_files)
        versions = staticmethod(format.versions)

        def open(self) -> None:
            opening = Opening(self.path, self.options, self.warnings.append)
            self._database = self.resources.enter_context(format.database(opening))
            self._fetchers: dict[str | None, Fetcher] = {}
            self.resources.callback(self._fetchers.clear)

        def open_cursor(self, table: str) -> Cursor:
            cursor = self._database.table(table).cursor()

            def scan() -> Cursor:
                cursor.seek_to_first()
                return cursor

            def seek(key: bytes, database: Database = self._database) -> Cursor:
                database.require_known_order(table)
                cursor.seek(key)
                return cursor

            return Cursor.over(scan, seek)

        def tables(self) -> Sequence[str]:
            return self._database.table_names()

        def count(self) -> int | None:
            return self._database.count()

        @classmethod
        def write(cls, path: Path, records: Iterable[Record]) -> None:
            assert isinstance(format, Writing)
            format.write(path, [(DEFAULT_TABLE, records)])

        def _request(self, keys: list[bytes], table: str | None) -> None:
            with self._database.explaining_errors():
                self._fetcher(table).request(keys)

        def _values_of(self, keys: list[bytes], table: str | None) -> list[bytes | None]:
            with self._database.explaining_errors():
                values = self._fetcher(table).values_of(keys)
                if None in values:
                    self._database.require_known_order(self._name_of(table))
                return values

        def _name_of(self, table: str | None) -> str:
            wanted = table and self._database.table_called(table)
            return only_table(self.path, self.tables(), wanted)

        def _fetcher(self, table: str | None) -> Fetcher:
            if table not in self._fetchers:
                database, name = self._database, self._name_of(table)
                self._fetchers[table] = Fetcher(database.table(name), database.prefetcher(name))
            return self._fetchers[table]

        def _cursor_over(self, tables: Sequence[str]) -> Cursor:
            with self._database.explaining_errors():
                wanted = list(map(self._database.table_called, tables))
                names = select_tables(self.path, self.tables(), wanted)
                cursors = list(map(self.open_cursor, names))
            return TableChain(cursors, lambda: self._database.explaining_errors())

    return BuiltInBackend
