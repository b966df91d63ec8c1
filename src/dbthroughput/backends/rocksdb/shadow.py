"""A temporary stand-in for a RocksDB folder.

rocksdict writes its settings file even on a read-only or failed open, which can lock the owner
out. So it gets copies of the small files, and links to the tables.
"""

import re
import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from dbthroughput.backends.shadowing import link_tables

DEFAULT_FAMILY = "default"

_COPIED = ("IDENTITY", "rocksdict-config.json")
# rocksdict's own comparator orders bytes too.
_IN_BYTE_ORDER = {"leveldb.BytewiseComparator", "rocksdict"}


@dataclass(frozen=True)
class Contents:
    version: str | None  # of the RocksDB that last wrote it
    has_log: bool
    is_sorted: bool


def numbered_files(folder: Path, *endings: str) -> list[Path]:
    return sorted(file for ending in endings for file in folder.glob(f"[0-9]*.{ending}"))


def fill_shadow(
    folder: Path, in_use: bool, shadow: Path, name: str, manifest: bytes, resources: ExitStack
) -> Contents:
    (shadow / name).write_bytes(manifest)
    link_tables(shadow, numbered_files(folder, "sst", "ldb", "blob"), in_use, resources)
    options = _newest_options(folder)
    text = options.read_text(errors="surrogateescape") if options else ""
    logs = numbered_files(folder, "log")
    for log_folder in _settings(text, "wal_dir"):
        logs = logs or numbered_files(Path(log_folder), "log")
    for file in [*logs, *filter(Path.is_file, map(folder.joinpath, _COPIED))]:
        shutil.copyfile(file, shadow / file.name)
    if options:
        # These would lead the engine out of the shadow.
        confined = re.sub(r"^\s*(wal_dir|db_log_dir)=.*", "", text, flags=re.MULTILINE)
        (shadow / options.name).write_text(confined, errors="surrogateescape")
    return Contents(
        version=next(iter(_settings(text, "rocksdb_version")), None),
        has_log=bool(logs),
        is_sorted=set(_settings(text, "comparator")) <= _IN_BYTE_ORDER,
    )


def _newest_options(folder: Path) -> Path | None:
    files = [file for file in folder.glob("OPTIONS-*") if re.fullmatch(r"OPTIONS-\d+", file.name)]
    return max(files, key=lambda file: int(file.name.partition("-")[2]), default=None)


def _settings(options: str, name: str) -> list[str]:
    return re.findall(rf"^\s*{name}=(.+)", options, re.MULTILINE)
