"""What a backend is: one required method, and capabilities that it adds by overriding."""

import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import Fault, describe_exception, errors_about
from dbthroughput.backends.survey import Description, Strata
from dbthroughput.backends.table import PluginTable, Table
from dbthroughput.backends.table_chain import TableChain
from dbthroughput.errors import DatabaseError, UsageError
from dbthroughput.notice import Notice

if TYPE_CHECKING:
    from dbthroughput.backends.source import RecordSource

DEFAULT_TABLE = ""


@dataclass(frozen=True, kw_only=True)
class BackendOption:
    """An option of one backend, given as `--option NAME=VALUE`. No `choices` means any text."""

    default: str
    help: str = ""
    choices: tuple[str, ...] = ()


READAHEAD = BackendOption(
    default="on", choices=("on", "off"), help="Let the kernel read ahead of each page fault."
)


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
        _native: bool = False,
        _lean: bool = False,
        _on_warning: Callable[[Notice], None] | None = None,
    ) -> None:
        self.path = path
        self.options = options
        self.resources = ExitStack()
        self.warnings = []
        self._on_warning = _on_warning
        self._native = _native
        self._lean = _lean  # nothing is timed or read twice, so an engine should cache little
        self._cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self._release = weakref.finalize(self, self.resources.close)
        try:
            with self._explaining_errors():
                self.open()
        except BaseException:
            self._release()
            raise

    # For callers.

    def cursor(self, *tables: str) -> Cursor:
        """A cursor over the named tables in turn; by default, over all."""
        if not self._release.alive:
            raise UsageError(f"{self.path} is closed")
        with self._explaining_errors():
            cursor = TableChain(self, [self.open_cursor(name) for name in self._select(tables)])
        self._cursors.add(cursor)
        return cursor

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
        """A new cursor over one of `tables()`."""

    def open(self) -> None:
        """Open `self.path`, and hand `self.resources` what must be released."""

    def tables(self) -> Sequence[str]:
        """The tables' names, in reading order. The default table's name is empty."""
        return [DEFAULT_TABLE]

    def count(self) -> int | None:
        """The number of records in all tables, if that is known without a scan."""
        return None

    def getter(self, table: str) -> Callable[[bytes], bytes | None]:
        """A function from a key to its value, for shuffled orders. Keys must be unique."""
        raise NotImplementedError

    def records_from(self, table: str, key: bytes) -> Iterable[Record]:
        """The cursor's records from the one with `key` on, for parallel sequential readers."""
        raise NotImplementedError

    def warn(self, code: str, message: str) -> None:
        self.warnings.append(notice := Notice(code, message))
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
        """The files that hold the records."""
        return sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        """Create a database at `path`, which is new. Raise rather than lose a record."""
        raise NotImplementedError

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        """The versions of the libraries in use. Raises ImportError if one is missing."""
        return {}

    # For built-in backends: these may change from one release to the next.

    def _open_table(self, table: str) -> Table:
        """For the python engine. Overriding it gives a backend shuffling and ranges too."""
        return PluginTable(self, table)

    def _open_native_cursor(self, table: str) -> "RecordSource":
        """Like `open_cursor`, on a database that was opened with `_native`."""
        raise NotImplementedError

    def _describe(self) -> Description:
        return Description()

    def _count_in(self, table: str) -> int | None:
        """Like `count`, for one table."""
        return self.count() if len(self.tables()) == 1 else None

    def _estimate_count(self, table: str, mean_record_bytes: float) -> float | None:
        return None

    def _strata(self, table: str) -> Strata | None:
        """For sampling a sorted table."""
        return None

    def _open_key_source(self, table: str) -> "RecordSource | None":
        """For untimed listing, if there is a cheaper way than the run's own cursor."""
        return None

    def _why_keys_fetch_values(self, table: str) -> str | None:
        return "this backend gives only whole records"

    def _verify(self, tables: Sequence[str], limit: int | None) -> None:
        """Raise for what reading the first `limit` records of `tables` would get wrong unseen."""

    def _is_verified(self) -> bool:
        """Whether the format's own checks cover what is read."""
        return self.options.get("verify_checksums") == "on"

    def _is_locked(self) -> bool | None:
        """None for a format that has no lock for readers."""
        return None

    @classmethod
    def _write_tables(cls, path: Path, tables: Iterable[tuple[str, Iterable[Record]]]) -> None:
        """Like `write`, draining each table before it asks for the next."""
        raise NotImplementedError

    @classmethod
    def _compact(cls, path: Path) -> None:
        """Rewrite a database that we have just written into its best shape."""

    @classmethod
    def _fit_value(cls, key: bytes, value: bytes) -> bytes:
        """A value that holds these bytes, where the format cannot hold just any."""
        return value

    @classmethod
    def _require_native(cls) -> None:
        """Raise Fault if something keeps the native cursor from working here."""

    @classmethod
    def _footprint(cls, path: Path) -> Sequence[Path]:
        """Files and folders, beyond `path` and the data files, that belong to the database."""
        return []

    @classmethod
    def _explain_crash(cls, path: Path, options: Mapping[str, str], started: float) -> str:
        """The likely reason why reading `path`, from the time `started` on, killed the process."""
        return "the database is probably damaged; check it against a good copy"

    def _explain(self, error: Exception) -> str:
        """The cause, in the user's terms, of an exception from the engine."""
        return describe_exception(error)

    # For the rest of the package.

    @classmethod
    def _implements(cls, method: str) -> bool:
        return next(owner for owner in cls.__mro__ if method in vars(owner)) is not Backend

    @classmethod
    def _can(cls, method: Literal["getter", "records_from"]) -> bool:
        return cls._implements(method) or cls._implements("_open_table")

    @classmethod
    def _has_native(cls) -> bool:
        return cls._implements("_open_native_cursor")

    @classmethod
    def _why_not_native(cls) -> str | None:
        """What keeps a native cursor from working here, if the backend has one."""
        try:
            cls._require_native()
        except Fault as missing:
            return str(missing)
        return None

    def _select(self, wanted: Sequence[str]) -> list[str]:
        """The wanted tables, each once and in reading order; all if none is named."""
        tables = list(self.tables())
        if unknown := [name for name in wanted if name not in tables]:
            known = ", ".join(map(repr, tables[:30])) + (", ..." if tables[30:] else "")
            raise DatabaseError(self.path, f"no table {unknown[0]!r}; its tables are {known}")
        return [name for name in tables if not wanted or name in wanted]

    def _explaining_errors(self) -> AbstractContextManager[None]:
        return errors_about(self.path, self._explain)
