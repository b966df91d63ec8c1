"""A temporary stand-in for a RocksDB folder.

rocksdict writes its settings file even on a read-only or failed open, which can lock the owner
out. So it gets copies of the small files, and links to the tables.
"""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct, field

from dbthroughput.backends.faults import require_real_file
from dbthroughput.backends.support.log_format import Log
from dbthroughput.backends.support.shadowing import copy_log, link_tables, numbered_files
from dbthroughput.backends.support.varints import read_varint

DEFAULT_FAMILY = "default"
ROCKSDICT_SETTINGS = "rocksdict-config.json"

_COPIED = ("IDENTITY", ROCKSDICT_SETTINGS)
_IN_BYTE_ORDER = b"leveldb.BytewiseComparator"  # rocksdict's own orders integers by number

_COMPARATOR, _LOG, _OLDEST_LOG = 1, 2, 10
_NUMBERS = {_LOG, 3, 4, 9, _OLDEST_LOG, 203}


class Contents(Struct, frozen=True):
    version: str | None  # of the RocksDB that last wrote it
    missing_log: str | None  # what shows that one is lost
    torn: list[str]  # the files that end inside a record
    is_sorted: bool
    reads_directly: bool
    open_files: int  # the most that its options allow; 0 for any number


def fill_shadow(
    folder: Path, in_use: bool, shadow: Path, name: str, content: bytes, resources: ExitStack
) -> Contents:
    manifest = parse_manifest(content)
    (shadow / name).write_bytes(content)
    tables, options = numbered_files(folder, "sst", "ldb", "blob"), _newest_options(folder)
    small_files = list(filter(Path.exists, map(folder.joinpath, _COPIED)))
    for file in filter(None, [*tables, options, *small_files]):
        require_real_file(file)
    link_tables(shadow, tables, in_use, resources)
    for file in small_files:
        shutil.copyfile(file, shadow / file.name)
    text = options.read_text(errors="surrogateescape") if options else ""
    if options:
        # These would lead the engine out of the shadow.
        confined = re.sub(r"^\s*(wal_dir|db_log_dir)=.*", "", text, flags=re.MULTILINE)
        (shadow / options.name).write_text(confined, errors="surrogateescape")
    logs = numbered_files(folder, "log")
    for log_folder in _settings(text, "wal_dir"):
        logs = logs or numbered_files(Path(log_folder), "log")
    copies = [copy_log(log, shadow) for log in logs if int(log.stem) >= manifest.oldest_log]
    missing_log = None
    if not any(int(log.stem) >= manifest.newest_log for log in logs):
        missing_log = "The newest log is missing"
    return Contents(
        version=next(iter(_settings(text, "rocksdb_version")), None),
        missing_log=missing_log,
        torn=[name] if manifest.is_torn else [log.name for log in copies if log.is_torn],
        is_sorted=manifest.comparators <= {_IN_BYTE_ORDER},
        reads_directly="true" in _settings(text, "use_direct_reads"),
        open_files=sum(int(each) for each in _settings(text, "max_open_files") if each.isdecimal()),
    )


def _newest_options(folder: Path) -> Path | None:
    files = [file for file in folder.glob("OPTIONS-*") if re.fullmatch(r"OPTIONS-\d+", file.name)]
    return max(files, key=lambda file: int(file.name.partition("-")[2]), default=None)


def _settings(options: str, name: str) -> list[str]:
    return re.findall(rf"^\s*{name}=(.+)", options, re.MULTILINE)


class Manifest(Struct):
    comparators: set[bytes] = field(default_factory=set)  # of all column families
    oldest_log: int = 0  # earlier ones are no longer needed
    newest_log: int = 0  # this log or a later one must exist
    is_torn: bool = False


def parse_manifest(content: bytes) -> Manifest:
    manifest, log = Manifest(), Log(content, "the MANIFEST")
    for edit in log:
        position = 0
        while position < len(edit):
            tag, position = read_varint(edit, position)
            if tag != _COMPARATOR and tag not in _NUMBERS:
                break
            number, position = read_varint(edit, position)
            if tag == _COMPARATOR:
                manifest.comparators.add(edit[position : position + number])
                position += number
            elif tag == _LOG:
                manifest.newest_log = max(manifest.newest_log, number)
            elif tag == _OLDEST_LOG:
                manifest.oldest_log = max(manifest.oldest_log, number)
    manifest.is_torn = log.is_torn
    return manifest
