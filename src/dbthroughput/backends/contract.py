"""The public class that plug-ins subclass and that `open_db` returns."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.database import only_table, select_tables
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.format import BackendOption
from dbthroughput.backends.part_names import PartName, PartNames
from dbthroughput.backends.table import DEFAULT_TABLE
from dbthroughput.backends.table_chain import TableChain
from dbthroughput.compat import Self
from dbthroughput.errors import UsageError
from dbthroughput.notice import Notice


class Backend(ABC):
    """A kind of database. An instance is one such database, open for reading.

    Subclasses implement `open_cursor`, and set up in `open`, not `__init__`. Nothing may change
    a file of the database. Any exception reaches the user as an error that names the path.
    """

    known_options: ClassVar[Mapping[str, BackendOption]] = {}

    path: Path
    options: Mapping[str, str]
    """A value for each of `known_options`."""
    resources: ExitStack
    """Unwound when the database is closed or dropped."""
    warnings: list[Notice]

    def __init__(
        self,
        path: Path,
        options: Mapping[str, str],
        *,
        _on_warning: Callable[[Notice], None] | None = None,
    ) -> None:
        self.path = path
        self.options = options
        self.resources = ExitStack()
        self.warnings = []
        self._on_warning = _on_warning
        self._cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self._thread = threading.local()
        self._release = weakref.finalize(self, self.resources.close)
        try:
            with errors_about(path):
                self.open()
        except BaseException:
            self._release()
            raise

    # For callers.

    def cursor(self, *tables: str) -> Cursor:
        """Returns a cursor over the named tables in turn; by default, over all."""
        self._require_open()
        self._cursors.add(cursor := self._cursor_over(tables))
        return cursor

    def get_many(
        self,
        keys: Iterable[bytes],
        *,
        table: str | None = None,
        part: PartName | Sequence[PartName] | None = None,
    ) -> list[bytes | None]:
        """Returns their values in that order, and None for a missing key.

        Where the backend can, it has storage fetch them all at once. `table` and `part` are needed
        where there are several. A part is named by its path or its place in reading order, for all
        the keys or in a list with one for each.
        """
        self._require_open()
        wanted = list(keys)
        if not all(isinstance(key, bytes) for key in wanted):
            raise UsageError("get_many takes a list of keys, each of them bytes")
        if part is None or isinstance(part, str) or not isinstance(part, Iterable):
            return self._values_in_parts(wanted, table, [part] * len(wanted))
        if len(part) != len(wanted):
            raise UsageError(f"get_many got {len(wanted):,} keys, but {len(part):,} parts")
        return self._values_in_parts(wanted, table, part)

    def close(self) -> None:
        """Close the database and its cursors."""
        for cursor in list(self._cursors):
            cursor.close()
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    # For subclasses.

    @abstractmethod
    def open_cursor(self, table: str) -> Cursor:
        """Returns a new cursor over one of `tables()`."""

    def open(self) -> None:
        """Open `self.path`, and hand `self.resources` what must be released."""

    def tables(self) -> Sequence[str]:
        """Returns the tables' names, in reading order. The default table's name is empty."""
        return [DEFAULT_TABLE]

    def count(self) -> int | None:
        """Returns the number of records in all tables, if that is known without a scan."""
        return None

    def getter(self, table: str) -> Callable[[bytes], bytes | None]:
        """Returns a function from a key to its value, for shuffled orders. Keys must be unique."""
        raise NotImplementedError

    def records_from(self, table: str, key: bytes) -> Iterable[Record]:
        """Gives the records from the one with `key` on, for parallel sequential readers."""
        raise NotImplementedError

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(notice := Notice(code, str(message)))
        if self._on_warning:
            self._on_warning(notice)

    @classmethod
    def detect(cls, path: Path) -> bool:
        """Whether `path` is of this kind, judged by reading a little and writing nothing.

        For a near miss, raise DatabaseError: it is shown if no other backend claims the path.
        """
        return False

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        """Returns the files that hold the records."""
        return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        """Create a database at `path`, which is new. Raise rather than lose a record."""
        raise NotImplementedError

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        """Returns the versions of the libraries in use. Raises ImportError if one is missing."""
        return {}

    def _require_open(self) -> None:
        if not self._release.alive:
            raise UsageError(f"{self.path} is closed")

    def _values_in_parts(
        self, keys: list[bytes], table: str | None, parts: Sequence[PartName | None]
    ) -> list[bytes | None]:
        for part in set(parts):
            PartNames([str(self.path)]).number_of(part)
        return self._values_of(keys, table)

    def _request(self, keys: list[bytes], table: str | None) -> None:
        """Has storage start on them, if the backend can."""

    def _values_of(self, keys: list[bytes], table: str | None) -> list[bytes | None]:
        getters = vars(self._thread).setdefault("getters", {})
        with errors_about(self.path):
            if table not in getters:
                try:
                    getters[table] = self.getter(only_table(self.path, self.tables(), table))
                except NotImplementedError:
                    raise UsageError(f"{self.path}: its backend cannot fetch by key") from None
            return [_or_none(getters[table], key) for key in keys]

    def _cursor_over(self, tables: Sequence[str]) -> Cursor:
        with errors_about(self.path):
            names = select_tables(self.path, self.tables(), tables)
            return TableChain(
                [self.open_cursor(name) for name in names], lambda: errors_about(self.path)
            )


def _or_none(get: Callable[[bytes], bytes | None], key: bytes) -> bytes | None:
    try:
        return get(key)
    except KeyError:
        return None
