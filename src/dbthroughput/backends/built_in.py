"""Gives a built-in format the public face that `open_db` returns."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.database import Opening, only_table, select_tables
from dbthroughput.backends.format import Format, Writing
from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.table import DEFAULT_TABLE, Table
from dbthroughput.backends.table_chain import TableChain

_MOST_IN_FLIGHT = 1024


def backend_class(format: Format) -> type[Backend]:
    class BuiltInBackend(Backend):
        known_options = format.options
        detect, data_files = staticmethod(format.detect), staticmethod(format.data_files)
        versions = staticmethod(format.versions)

        def open(self) -> None:
            opening = Opening(self.path, self.options, self.warnings.append)
            self._database = self.resources.enter_context(format.database(opening))
            self._fetchers: dict[str | None, tuple[Table, Prefetcher]] = {}
            self.resources.callback(self._fetchers.clear)

        def open_cursor(self, table: str) -> Cursor:
            return self._database.table(table).cursor()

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
                opened, prefetcher = self._fetcher(table)
                prefetcher.request_all(opened.locators_of(keys[:_MOST_IN_FLIGHT]))

        def _values_of(self, keys: list[bytes], table: str | None) -> list[bytes | None]:
            with self._database.explaining_errors():
                return _fetch_together(*self._fetcher(table), keys)

        def _fetcher(self, table: str | None) -> tuple[Table, Prefetcher]:
            if table not in self._fetchers:
                database = self._database
                name = only_table(self.path, self.tables(), table and database.table_called(table))
                self._fetchers[table] = database.table(name), database.prefetcher(name)
            return self._fetchers[table]

        def _cursor_over(self, tables: Sequence[str]) -> Cursor:
            with self._database.explaining_errors():
                wanted = list(map(self._database.table_called, tables))
                names = select_tables(self.path, self.tables(), wanted)
                cursors = list(map(self.open_cursor, names))
            return TableChain(cursors, lambda: self._database.explaining_errors())

    return BuiltInBackend


def _fetch_together(table: Table, prefetcher: Prefetcher, keys: list[bytes]) -> list[bytes | None]:
    get, values = table.getter(keys_only=False), []
    for first in range(0, len(keys), _MOST_IN_FLIGHT):
        locators = table.locators_of(keys[first : first + _MOST_IN_FLIGHT])
        prefetcher.request_all(locators)
        for locator in locators:
            found = None if locator is None else get(locator)
            value = found[1] if isinstance(found, tuple) else found
            values.append(value if isinstance(value, bytes) else None)
    return values
