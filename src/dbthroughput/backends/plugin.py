"""Adapts a plug-in's `Backend` to the interfaces that built-in formats implement."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.format import Capability, Format, Tables, Writing
from dbthroughput.backends.table import Getter, Table

# A plug-in declares a capability by overriding its hook.
_HOOKS = {
    "detect": Capability.DETECT,
    "tables": Capability.TABLES,
    "getter": Capability.FETCH,
    "records_from": Capability.RANGES,
}


def adapt(backend: type[Backend]) -> Format:
    return (_WritingPluginFormat if _overrides(backend, "write") else PluginFormat)(backend)


def _overrides(backend: type[Backend], hook: str) -> bool:
    return inspect.getattr_static(backend, hook) is not vars(Backend)[hook]


class PluginFormat(Format):
    def __init__(self, backend: type[Backend]) -> None:
        self.backend, self.options = backend, backend.known_options
        self.capabilities = Capability(
            sum(x.value for hook, x in _HOOKS.items() if _overrides(backend, hook))
        )

    def database(self, opening: Opening) -> Database:
        return _PluginDatabase(opening, self.backend)

    def detect(self, path: Path) -> bool:
        return self.backend.detect(path)

    def data_files(self, path: Path) -> Sequence[Path]:
        return self.backend.data_files(path)

    def versions(self) -> Mapping[str, str]:
        return self.backend.versions()


class _WritingPluginFormat(PluginFormat, Writing):
    def write(self, path: Path, tables: Tables) -> None:
        for _, records in tables:
            self.backend.write(path, records)


class _PluginDatabase(Database):
    def __init__(self, opening: Opening, backend: type[Backend]) -> None:
        super().__init__(opening)
        self._backend_class = backend

    def open(self) -> None:
        opened = self._backend_class(self.path, self.options, _on_warning=self.warn)
        self._backend = self.resources.enter_context(opened)

    def table(self, name: str) -> Table:
        return _PluginTable(self._backend, name)

    def table_names(self) -> Sequence[str]:
        return self._backend.tables()

    def count(self) -> int | None:
        return self._backend.count()


class _PluginTable(Table):
    def __init__(self, backend: Backend, name: str) -> None:
        self._backend, self._name = backend, name
        self._cursor = backend.resources.enter_context(backend.open_cursor(name))

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterable[Record]:
        if start is not None:
            return self._backend.records_from(self._name, start)
        self._cursor.seek_to_first()
        return self._cursor

    def getter(self, keys_only: bool) -> Getter:
        return self._backend.getter(self._name)
