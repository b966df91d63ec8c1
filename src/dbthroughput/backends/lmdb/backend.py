"""The LMDB backend. The binding is imported late: detection needs none."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from dbthroughput.backends.contract import DEFAULT_TABLE, READAHEAD, Backend, BackendOption
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.faults import Fault, Misread
from dbthroughput.backends.lmdb import survey
from dbthroughput.backends.lmdb.catalogue import named_tables
from dbthroughput.backends.lmdb.layout import DATA_NAME, choose_layout, possible_layouts
from dbthroughput.backends.lmdb.locking import blame_writer, decide_locking
from dbthroughput.backends.lmdb.pages import (
    ADVICE,
    Meta,
    PageFile,
    Tree,
    page_header_size,
    truncation,
)
from dbthroughput.backends.lmdb.settings import MAX_TABLES, Settings
from dbthroughput.backends.source import RecordSource
from dbthroughput.backends.survey import Description, Strata
from dbthroughput.backends.table import Table

if TYPE_CHECKING:
    from dbthroughput.backends.lmdb.native_store import NativeStore

_HEADERS_DISAGREE = (
    f"the LMDB file is damaged: its two headers disagree on which is newer; {ADVICE}"
)
_OVERFLOW_PAGES_FOR_A_LEAF = 16  # from here on, fetching only the leaves is cheaper than readahead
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
        return (
            file.exists()
            if file.name == DATA_NAME
            else file.is_file() and bool(page_header_size(file))
        )

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return [path / DATA_NAME if path.is_dir() else path]

    def open(self) -> None:
        self._truncation: str | None = None
        self._opened_at, self._locked = time.time(), False
        self._layout, self._in_use = layout, in_use = choose_layout(self.path)
        if not layout.data_file.exists():
            raise Fault(f"not an LMDB: the folder has no {DATA_NAME}")
        with PageFile(layout.data_file) as file:
            meta = file.newest_meta()
            self._check_length(file.size(), meta, in_use)
            self._locked, caution = decide_locking(self.options["lock"], layout, in_use)
            if caution:
                self.warn("in-use", caution)
            self._settings = Settings(
                layout,
                file.is_1_0,
                lock=self._locked,
                readahead=self.options["readahead"] == "on",
                map_size=meta.size + (_ROOM_FOR_A_WRITER if in_use else 0),
                mode=layout.data_file.stat().st_mode & 0o666 | 0o600,
            )
            self._open_store(self._settings)
            # Only now does our transaction keep a writer from reusing the pages that we read.
            self._meta, self._older_meta = file.metas()
            if not in_use and self._meta.page_count < self._older_meta.page_count:
                raise Fault(_HEADERS_DISAGREE)
            self._trees = named_tables(file, self._meta)
        if len(self._trees) > MAX_TABLES:
            raise Fault(f"it has {len(self._trees):,} named databases; the limit is {MAX_TABLES:,}")
        self._verified = False
        self._listing_stores: dict[bool, NativeStore] = {}

    def tables(self) -> Sequence[str]:
        names = sorted(key.removesuffix(b"\0") for key in self._trees)
        has_default = self._meta.main.entries != len(names) or not names
        return [DEFAULT_TABLE] * has_default + [os.fsdecode(name) for name in names]

    def count(self) -> int:
        return self._meta.main.entries + sum(tree.entries - 1 for tree in self._trees.values())

    def open_cursor(self, table: str) -> Cursor:
        return self._open_table(table).ordered_cursor()

    def _open_table(self, table: str) -> Table:
        return self._binding_store.table(*self._address(table), self._trees.keys())

    def _open_native_cursor(self, table: str) -> RecordSource:
        return self._native_store.cursor(*self._address(table))

    def _open_key_source(self, table: str) -> RecordSource | None:
        """The binding touches every value, and readahead brings in those between the leaves."""
        from dbthroughput.backends.lmdb.native_store import NativeStore

        if self._why_not_native():
            return None
        readahead = not _has_large_values(self._tree(table))
        if readahead not in self._listing_stores:
            # With no lock of its own it cannot disturb ours, which protects the same pages.
            settings = replace(self._settings, lock=False, readahead=readahead)
            self._listing_stores[readahead] = NativeStore(settings, self.resources)
        store = self._listing_stores[readahead]
        return store.cursor(*self._address(table)) if store.snapshot == self._snapshot else None

    def _why_keys_fetch_values(self, table: str) -> str | None:
        tree = self._tree(table)
        if tree.overflow_pages < tree.entries / 2:
            return "most are small enough to share their pages with the keys"
        return None if self._native else "the binding touches each one; --engine native does not"

    def _address(self, table: str) -> tuple[bytes, int, bool]:
        """Its name, its flags, and whether its keys are in byte order."""
        tree = self._tree(table)
        with PageFile(self._layout.data_file) as file:
            return os.fsencode(table), tree.flags, file.has_byte_order(self._meta, tree)

    def _tree(self, table: str) -> Tree:
        name = os.fsencode(table)
        return (self._trees.get(name) or self._trees[name + b"\0"]) if name else self._meta.main

    def _count_in(self, table: str) -> int:
        return self._tree(table).entries - (0 if table else len(self._trees))

    def _describe(self) -> Description:
        largest = max([self._meta.main, *self._trees.values()], key=lambda tree: tree.pages)
        with PageFile(self._layout.data_file) as file:
            scatter = survey.scatter_of(file, self._meta, largest)
            return Description(format_version="1.0" if file.is_1_0 else "0.9", scatter=scatter)

    def _strata(self, table: str) -> Strata | None:
        with PageFile(self._layout.data_file) as file:
            return survey.strata_of(file, self._meta, self._tree(table))

    def _verify(self, tables: Sequence[str], limit: int | None) -> None:
        from dbthroughput.backends.lmdb.verification import verify

        if self._in_use and not self._locked:
            self.warn(
                "unverified", "The tree was not checked, since a writer could be changing it."
            )
            return
        newer, older = self._meta.transaction, self._older_meta.transaction
        if older and newer != older + 1 and not self._in_use:
            raise Fault(_HEADERS_DISAGREE)
        is_whole = limit is None and list(tables) == list(self.tables())
        trees = [self._tree(name) for name in tables if name]
        if is_whole or DEFAULT_TABLE in tables:
            trees.append(self._meta.main)
        file, is_1_0 = self._layout.data_file, self._settings.is_1_0
        for notice in verify(file, is_1_0, self._meta, trees, limit, is_whole):
            self.warn(notice.code, notice.message)
        self._verified = True

    def _is_verified(self) -> bool:
        return self._verified

    def _is_locked(self) -> bool:
        return self._locked

    def _open_store(self, settings: Settings) -> None:
        if self._native:
            from dbthroughput.backends.lmdb.native_store import NativeStore

            self._native_store = NativeStore(settings, self.resources)
            self._snapshot = self._native_store.snapshot
        else:
            from dbthroughput.backends.lmdb.binding_store import shared_store

            self._binding_store = self.resources.enter_context(shared_store(settings))
            self._snapshot = self._binding_store.snapshot

    def _check_length(self, size: int, meta: Meta, in_use: bool) -> None:
        if size >= meta.size:
            return
        self._truncation = truncation(size, meta.size)
        # LMDB writes whole pages, and the rest of a cut one would read as zeros.
        if size % meta.page_size and not in_use:
            raise Fault(self._truncation)
        self.warn(
            "short-file",
            f"The file has {size:,} bytes, but its header counts {meta.size:,}. That can be "
            "harmless, or a broken copy: --passes 1 reads everything and will tell.",
        )

    def _explain(self, error: Exception) -> str:
        if "MDB_READERS_FULL" in str(error):
            return (
                "every reader's slot in its lock file is taken; if nothing writes, use --lock off"
            )
        is_damage = any(code in str(error) for code in _DAMAGE_CODES)
        if (is_damage or isinstance(error, Misread)) and not self._locked:
            in_use = self._in_use or choose_layout(self.path)[1]
            if writer := blame_writer(self._layout, in_use, self._opened_at):
                return f"a read failed, as {writer}"
        if is_damage:
            return self._truncation or f"the LMDB file is damaged ({error}); {ADVICE}"
        return super()._explain(error)

    @classmethod
    def _explain_crash(cls, path: Path, options: Mapping[str, str], started: float) -> str:
        layout, in_use = choose_layout(path)
        with PageFile(layout.data_file) as file:
            size, meta = file.size(), file.newest_meta()
        locked = decide_locking(options["lock"], layout, in_use)[0]
        if not locked and (writer := blame_writer(layout, in_use, started)):
            return writer
        if size < meta.size:
            return truncation(size, meta.size)
        return f"the LMDB file is damaged; {ADVICE}"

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


def _has_large_values(tree: Tree) -> bool:
    return tree.overflow_pages > _OVERFLOW_PAGES_FOR_A_LEAF * tree.leaf_pages
