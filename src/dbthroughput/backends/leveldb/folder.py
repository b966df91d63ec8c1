"""What a LevelDB folder holds, found by reading its files."""

import os
import re
import struct
from pathlib import Path

from msgspec import Struct

from dbthroughput.backends.faults import Fault, require_real_file
from dbthroughput.backends.leveldb.manifest import DEFAULT_COMPARATOR, Manifest, parse_manifest
from dbthroughput.backends.support.shadowing import ADVICE

_NUMBERED = re.compile(r"(\d+)\.(log|ldb|sst)", re.ASCII)
_BATCH_HEADER = struct.Struct("<QI")  # the first write's sequence number, and the count of writes


class Contents(Struct, frozen=True):
    manifest: Manifest
    tables: dict[int, Path]  # the live ones, by number
    logs: dict[int, Path]
    unlisted: set[int]  # the numbers of the other tables

    def missing_log(self, last_record: bytes) -> str | None:
        """Returns what shows that a log is lost, given the last record of the newest one here."""
        manifest = self.manifest
        if manifest.log_number and manifest.log_number not in self.logs:
            return f"The log {manifest.log_number:06}.log is missing"
        if len(last_record) >= _BATCH_HEADER.size:
            first, count = _BATCH_HEADER.unpack_from(last_record)
            if first + count <= manifest.last_sequence:
                return "The MANIFEST knows of later writes than the logs have, so one is missing"
        # A writer starts a new log, and then a table for the old one's records.
        newer = {number for number in self.unlisted if number > manifest.next_file_number}
        if newer and not {min(newer) - 1} & (self.unlisted | self.logs.keys()):
            return f"The files' numbers suggest that the log {min(newer) - 1:06}.log is missing"
        return None


def list_contents(folder: Path, manifest_name: str, manifest_content: bytes) -> Contents:
    manifest = parse_manifest(manifest_content)
    if manifest.comparator != DEFAULT_COMPARATOR:
        raise Fault(
            f"its keys are ordered by the custom comparator {os.fsdecode(manifest.comparator)}, "
            "without which tables would merge wrongly; export it with the program that made it"
        )
    logs, unlisted = {}, set()
    for name in filter(None, (_NUMBERED.fullmatch(file.name) for file in folder.iterdir())):
        if (number := int(name[1])) in manifest.tables:
            continue
        if name[2] != "log":
            unlisted.add(number)
        elif number >= manifest.log_number or number == manifest.previous_log_number:
            logs[number] = folder / name[0]
    tables = {
        number: _find_table(folder, number, table.size) for number, table in manifest.tables.items()
    }
    # A log goes only after an edit has retired it. LevelDB would not notice, and show old data.
    if 0 < manifest.log_number < max(logs, default=0) and manifest.log_number not in logs:
        raise Fault(
            f"{manifest_name} is truncated or out of date: it ends at offset "
            f"{len(manifest.content)} and needs {manifest.log_number:06}.log, "
            f"but the folder has moved on to {logs[max(logs)].name}; {ADVICE}"
        )
    return Contents(manifest, tables, dict(sorted(logs.items())), unlisted)


def _find_table(folder: Path, number: int, size: int) -> Path:
    for ending in ("ldb", "sst"):
        table = folder / f"{number:06}.{ending}"
        if table.exists():
            require_real_file(table)
            if (actual := table.stat().st_size) < size:
                raise Fault(
                    f"the table {table.name} is truncated: it ends at offset {actual}, "
                    f"but should have {size} bytes; {ADVICE}"
                )
            return table
    raise Fault(f"the table {number:06}.ldb, which the MANIFEST lists, is missing; {ADVICE}")
