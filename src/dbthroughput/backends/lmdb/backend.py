"""The LMDB backend. The binding is imported late: detection needs none."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from dbthroughput.backends.contract import DEFAULT_TABLE, READAHEAD, Backend, BackendOption
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb import survey
from dbthroughput.backends.lmdb.catalogue import named_tables
from dbthroughput.backends.lmdb.layout import DATA_NAME, choose_layout, possible_layouts
from dbthroughput.backends.lmdb.locking import decide_locking
from dbthroughput.backends.lmdb.pages import ADVICE, Meta, PageFile, Tree, page_header_size
from dbthroughput.backends.lmdb.settings import MAX_TABLES, Settings
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.survey import Description, Strata
from dbthroughput.backends.table import Table

_ROOM_FOR_A_WRITER = 1 << 30  # it may grow the file between our open and our transaction
# We only read, and only ask for keys that we found, so even the last two mean damage.
_DAMAGE_CODES = (
    "MDB_CORRUPTED",
    "MDB_PAGE_NOTFOUND",
    "MDB_CURSOR_FULL",
    "MDB_INVALID",
    "MDB_BAD_VALSIZE",
    "MDB_BAD_TXN",
)


class LmdbBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {
        "lock": BackendOption(
            default="auto",
            choices=("auto", "on", "off"),
            help="Take a reader's lock; auto does so only when another process has it open.",
        ),
        "readahead": READAHEAD,
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        (file,) = cls.data_files(path)
        return file.is_file() and (file.name == DATA_NAME or page_header_size(file) is not None)

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return [path / DATA_NAME if path.is_dir() else path]

    def open(self) -> None:
        self._truncation: str | None = None
        layout, in_use = choose_layout(self.path)
        self._data_file, self._in_use = layout.data_file, in_use
        if not layout.data_file.is_file():
            raise Fault(f"not an LMDB: the folder has no {DATA_NAME}")
        with PageFile(layout.data_file) as file:
            meta = file.newest_meta()
            self._check_length(file.size(), meta, in_use)
            lock, caution = decide_locking(self.options["lock"], layout, in_use)
            if caution:
                self.warn("in-use", caution)
            self._open_store(
                Settings(
                    layout,
                    file.is_1_0,
                    lock=lock,
                    readahead=self.options["readahead"] == "on",
                    map_size=meta.size + (_ROOM_FOR_A_WRITER if in_use else 0),
                    mode=layout.data_file.stat().st_mode & 0o666 | 0o600,
                )
            )
            # Only now does our transaction keep a writer from reusing the pages that we read.
            self._meta = file.newest_meta()
            self._trees = named_tables(file, self._meta)
        if len(self._trees) > MAX_TABLES:
            raise Fault(f"it has {len(self._trees):,} named databases; the limit is {MAX_TABLES:,}")

    def tables(self) -> Sequence[str]:
        names = sorted(key.removesuffix(b"\0") for key in self._trees)
        has_default = self._meta.main.entries != len(names) or not names
        return [DEFAULT_TABLE] * has_default + [os.fsdecode(name) for name in names]

    def count(self) -> int:
        return self._meta.main.entries + sum(tree.entries - 1 for tree in self._trees.values())

    def open_cursor(self, table: str) -> Cursor:
        return self._open_table(table).ordered_cursor()

    def _open_table(self, table: str) -> Table:
        return self._binding_store.table(
            os.fsencode(table), self._tree(table).flags, self._trees.keys()
        )

    def _open_native_cursor(self, table: str) -> RecordSource:
        return self._native_store.cursor(os.fsencode(table), self._tree(table).flags)

    def _tree(self, table: str) -> Tree:
        name = os.fsencode(table)
        return (self._trees.get(name) or self._trees[name + b"\0"]) if name else self._meta.main

    def _count_in(self, table: str) -> int:
        return self._tree(table).entries - (0 if table else len(self._trees))

    def _describe(self) -> Description:
        largest = max([self._meta.main, *self._trees.values()], key=lambda tree: tree.pages)
        with PageFile(self._data_file) as file:
            scatter = survey.scatter_of(file, self._meta, largest)
            return Description(format_version="1.0" if file.is_1_0 else "0.9", scatter=scatter)

    def _strata(self, table: str) -> Strata | None:
        with PageFile(self._data_file) as file:
            return survey.strata_of(file, self._meta, self._tree(table))

    def _verify(self) -> None:
        from lmdb.verify import verify

        if self._in_use:
            self.warn(
                "unverified", "The tree was not checked, since a writer could be changing it."
            )
        elif problems := verify(str(self._data_file), subdir=False):  # type: ignore[no-untyped-call]
            more = f", and {len(problems) - 1:,} more" * (len(problems) > 1)
            raise Fault(
                self._truncation or f"the LMDB file is damaged: {problems[0]}{more}; {ADVICE}"
            )

    def _open_store(self, settings: Settings) -> None:
        if self._native:
            from dbthroughput.backends.lmdb.native_store import NativeStore

            self._native_store = NativeStore(settings, self.resources)
        else:
            from dbthroughput.backends.lmdb.binding_store import shared_store

            self._binding_store = self.resources.enter_context(shared_store(settings))

    def _check_length(self, size: int, meta: Meta, in_use: bool) -> None:
        if size >= meta.size:
            return
        self._truncation = _truncation(size, meta)
        # LMDB writes whole pages, and the rest of a cut one would read as zeros.
        if size % meta.page_size and not in_use:
            raise Fault(self._truncation)
        self.warn(
            "short-file",
            f"The file has {size:,} bytes, but its header counts {meta.size:,}. That can be "
            "harmless, or a broken copy: --passes 1 reads everything and will tell.",
        )

    def _explain(self, error: Exception) -> str:
        if any(code in str(error) for code in _DAMAGE_CODES):
            return self._truncation or f"the LMDB file is damaged ({error}); {ADVICE}"
        if "MDB_READERS_FULL" in str(error):
            return "its lock file has no room for another reader; use fewer --workers, or --threads"
        return super()._explain(error)

    @classmethod
    def _explain_crash(cls, path: Path) -> str:
        with PageFile(cls.data_files(path)[0]) as file:
            size, meta = file.size(), file.newest_meta()
        if size < meta.size:
            return _truncation(size, meta)
        return f"the LMDB file is damaged, or was written while we read without a lock; {ADVICE}"

    @classmethod
    def _footprint(cls, path: Path) -> Sequence[Path]:
        layouts = possible_layouts(path)
        return [part for layout in layouts for part in (layout.path, layout.lock_file)]

    @classmethod
    def _require_native(cls) -> None:
        from dbthroughput.backends.lmdb.native_store import c_functions

        c_functions(is_1_0=False)

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        cls._write_tables(path, [(DEFAULT_TABLE, records)])

    @classmethod
    def _write_tables(cls, path: Path, tables: Iterable[tuple[str, Iterable[Record]]]) -> None:
        from dbthroughput.backends.lmdb.writer import write_database

        write_database(os.fsencode(path), tables)

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        import lmdb

        engines = set()
        for major in (0, 1):
            with suppress(lmdb.Error):  # a build against a system library has only one
                engines.add(".".join(map(str, lmdb.version(lib_version=major))))
        return {"lmdb": lmdb.__version__, "liblmdb": ", ".join(sorted(engines))}


def _truncation(size: int, meta: Meta) -> str:
    return (
        f"the LMDB file is truncated: it ends at offset {size}, "
        f"but its header counts {meta.size} bytes; {ADVICE}"
    )
