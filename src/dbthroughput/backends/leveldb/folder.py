"""What a LevelDB folder holds, found by reading its files."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.leveldb.manifest import DEFAULT_COMPARATOR, Manifest, parse_manifest
from dbthroughput.backends.shadowing import ADVICE

_LOG_NAME = re.compile(r"(\d+)\.log", re.ASCII)


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    tables: dict[int, Path]  # the live ones, by number
    logs: dict[int, Path]

    @property
    def lacks_log(self) -> bool:
        return self.manifest.log_number > 0 and self.manifest.log_number not in self.logs


def list_contents(folder: Path, manifest_name: str, manifest_content: bytes) -> Contents:
    manifest = parse_manifest(manifest_content)
    if manifest.comparator != DEFAULT_COMPARATOR:
        raise Fault(
            f"its keys are ordered by the custom comparator {os.fsdecode(manifest.comparator)}, "
            "without which tables would merge wrongly; export it with the program that made it"
        )
    numbered = ((_LOG_NAME.fullmatch(file.name), file) for file in folder.iterdir())
    logs = {
        number: file
        for name, file in numbered
        if name and file.is_file()
        if (number := int(name[1])) >= manifest.log_number or number == manifest.previous_log_number
    }
    tables = {
        number: _find_table(folder, number, table.size) for number, table in manifest.tables.items()
    }
    contents = Contents(manifest, tables, logs)
    # A log goes only after an edit has retired it. LevelDB would not notice, and show old data.
    if contents.lacks_log and max(logs, default=0) > manifest.log_number:
        raise Fault(
            f"{manifest_name} is truncated or out of date: it ends at offset "
            f"{len(manifest.content)} and needs {manifest.log_number:06}.log, "
            f"but the folder has moved on to {logs[max(logs)].name}; {ADVICE}"
        )
    return contents


def _find_table(folder: Path, number: int, size: int) -> Path:
    for ending in ("ldb", "sst"):
        table = folder / f"{number:06}.{ending}"
        if table.is_file():
            if (actual := table.stat().st_size) < size:
                raise Fault(
                    f"the table {table.name} is truncated: it ends at offset {actual}, "
                    f"but should have {size} bytes; {ADVICE}"
                )
            return table
    raise Fault(f"the table {number:06}.ldb, which the MANIFEST lists, is missing; {ADVICE}")
