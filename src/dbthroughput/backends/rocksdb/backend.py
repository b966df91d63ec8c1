"""The RocksDB backend. The binding is imported late: it is an extra, and detection needs none."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dbthroughput.backends import shadowing
from dbthroughput.backends.contract import DEFAULT_TABLE, Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.rocksdb.shadow import DEFAULT_FAMILY, fill_shadow, numbered_files
from dbthroughput.backends.survey import Description, Strata
from dbthroughput.backends.table import Table
from dbthroughput.system.locks import is_held


class RocksDbBackend(Backend):
    @classmethod
    def detect(cls, path: Path) -> bool:
        return shadowing.has_manifest(path) and shadowing.has_marks_of_rocksdb(path)

    @classmethod
    def data_files(cls, path: Path) -> Sequence[Path]:
        return numbered_files(path, "sst", "ldb", "blob", "log")

    def open(self) -> None:
        self._shadow: Path | None = None
        from dbthroughput.backends.rocksdb.binding import open_families, saved_options, utf8_name_of

        in_use = is_held(self.path / "LOCK")
        fill = partial(fill_shadow, self.path, in_use)
        self._shadow, self._contents = shadowing.make_shadow(self.path, fill, self.resources)
        if in_use:
            self.warn("in-use", shadowing.IN_USE)
        elif self._contents.torn:
            self.warn("torn-log", shadowing.torn_warning(self._contents.torn[0]))
        if self._contents.missing_log:
            self.warn("missing-log", f"{self._contents.missing_log}, {shadowing.MISSING_LOG}")
        self._shadow = self.resources.enter_context(utf8_name_of(self._shadow))
        if (options := saved_options(self._shadow)) is None:
            self.warn(
                "default-options",
                "Its OPTIONS file is missing or cannot be used, so it is read with RocksDB's "
                "defaults. Its own program may read faster or slower.",
            )
        elif self._contents.reads_directly:
            self.warn(
                "direct-reads",
                "Its saved options have use_direct_reads, so its reads bypass the page cache, "
                "whatever --cache says.",
            )
        self._families: dict[str, Any] = open_families(
            self._shadow, options, self._contents.open_files, self._lean
        )
        self._families[DEFAULT_TABLE] = self._families.pop(DEFAULT_FAMILY)
        self.resources.callback(self._families.clear)  # it closes with its last reference
        if not in_use:
            self._warn_of_unlisted_tables(self._shadow)

    def _warn_of_unlisted_tables(self, shadow: Path) -> None:
        """RocksDB takes a MANIFEST that was cut short for an older state, without a word."""
        newest = max((int(Path(file["name"]).stem) for file in self._live_files()), default=0)
        tables = numbered_files(shadow, "sst")
        if unlisted := [file for file in tables if int(file.stem) > newest]:
            self.warn(
                "unlisted-tables",
                f"The MANIFEST does not list the newest table, {unlisted[-1].name}. After a crash "
                "that is harmless; after a broken copy, records are missing.",
            )

    def tables(self) -> Sequence[str]:
        return sorted(self._families, key=str.encode)

    def open_cursor(self, table: str) -> Cursor:
        return self._open_table(table).ordered_cursor()

    def _open_table(self, table: str) -> Table:
        from dbthroughput.backends.rocksdb.binding import FamilyTable

        return FamilyTable(self._families[table], self._contents.is_sorted)

    def _why_keys_fetch_values(self, table: str) -> str:
        return shadowing.VALUES_IN_BLOCKS

    def _verify(self, tables: Sequence[str], limit: int | None) -> None:
        from dbthroughput.backends.rocksdb.binding import refuse_wide_columns

        for name in tables:
            refuse_wide_columns(self._families[name], limit)

    def _is_verified(self) -> bool:
        return True  # RocksDB always checks its blocks

    def _select(self, wanted: Sequence[str]) -> list[str]:
        return super()._select(
            [DEFAULT_TABLE if name == DEFAULT_FAMILY else name for name in wanted]
        )

    def _describe(self) -> Description:
        files = [(file["level"], file["size"]) for file in self._live_files()]
        return Description(self._contents.version, files)

    def _strata(self, table: str) -> Strata | None:
        # The list does not say which family a file is of.
        if not self._contents.is_sorted or len(self._families) > 1:
            return None
        return Strata.between(file["start_key"] or b"" for file in self._live_files())

    def _estimate_count(self, table: str, mean_record_bytes: float) -> float:
        return float(self._families[table].property_int_value("rocksdb.estimate-num-keys"))

    def _live_files(self) -> list[dict[str, Any]]:
        return list(self._families[DEFAULT_TABLE].live_files())

    def _explain(self, error: Exception) -> str:
        if type(error) is not Exception:  # which is all that rocksdict raises
            return super()._explain(error)
        status = str(error).replace(str(self._shadow), str(self.path))
        shadowing.require_room(status)
        if "Direct I/O" in status:
            return f"its options ask for direct reads, which this file system lacks ({status})"
        if "comparator" in status.lower() or "merge" in status.lower():
            return f"it needs code of its own ({status}); export it with the program that made it"
        if "PlainTable" in status:
            return f"plain tables cannot be read in order ({status}); export it to ordinary ones"
        if "prepared transactions" in status:
            return "its log holds two-phase transactions; have its own program flush it first"
        if "Corruption" in status or "No such file" in status:
            return f"a file is damaged or missing ({status}); {shadowing.ADVICE}"
        return status

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        cls._write_tables(path, [(DEFAULT_TABLE, records)])

    @classmethod
    def _write_tables(cls, path: Path, tables: Iterable[tuple[str, Iterable[Record]]]) -> None:
        from dbthroughput.backends.rocksdb.binding import write_database

        write_database(path, tables)

    @classmethod
    def _compact(cls, path: Path) -> None:
        from dbthroughput.backends.rocksdb.binding import compact_database

        compact_database(path)

    @classmethod
    def versions(cls) -> Mapping[str, str]:
        from dbthroughput.backends.rocksdb.binding import VERSIONS

        return dict(VERSIONS)
