"""What a LevelDB folder holds, found by reading its files, and the shadow that the engine opens."""

import os
import re
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from dbthroughput.backends.faults import Fault, require_real_file
from dbthroughput.backends.support.log_format import Log, frame_record
from dbthroughput.backends.support.shadowing import ADVICE, CopiedLog, copy_log, link_tables
from dbthroughput.backends.support.varints import encode_varint, read_varint

DEFAULT_COMPARATOR = b"leveldb.BytewiseComparator"

_COMPARATOR, _LOG, _NEXT_FILE, _LAST_SEQUENCE, _COMPACT_POINTER, _DELETED, _ADDED = range(1, 8)
_PREVIOUS_LOG = 9
_KEY_TRAILER_BYTES = 8  # a sequence number and a type

_NUMBERED = re.compile(r"(\d+)\.(log|ldb|sst)", re.ASCII)
_BATCH_HEADER = struct.Struct("<QI")  # the first write's sequence number, and the count of writes

# LevelDB's maximum. Replaying a log then makes one table, not one for every 4 MB.
WRITE_BUFFER_BYTES = 1 << 30

_LOG_BYTES_THAT_FIT_THE_BUFFER = 64 << 20  # tiny records grow many times over in memory
_BLOCKED_NAMES = 8


class TableFile(NamedTuple):
    level: int
    size: int
    smallest_key: bytes


class Manifest(Struct, frozen=True):
    content: bytes  # up to the end of the last whole edit
    comparator: bytes
    log_number: int  # this log and later ones are live
    previous_log_number: int  # and so is this one, in very old databases
    next_file_number: int
    last_sequence: int  # of the newest write when the last edit was made
    tables: dict[int, TableFile]  # the live ones, by file number

    def with_next_file_number(self, number: int) -> bytes:
        edit = encode_varint(_NEXT_FILE) + encode_varint(number)
        return self.content + frame_record(edit, len(self.content))


def parse_manifest(content: bytes) -> Manifest:
    comparator = DEFAULT_COMPARATOR
    numbers = {_PREVIOUS_LOG: 0}
    tables: dict[tuple[int, int], TableFile] = {}  # by level and number
    start = 0
    for record in (log := Log(content, "the MANIFEST")):
        edit = _Fields(record, start)
        added = {}
        while not edit.done():
            tag = edit.number()
            if tag == _COMPARATOR:
                comparator = edit.text()
            elif tag in (_LOG, _PREVIOUS_LOG, _NEXT_FILE, _LAST_SEQUENCE):
                numbers[tag] = edit.number()
            elif tag == _COMPACT_POINTER:
                edit.number(), edit.text()
            elif tag == _DELETED:
                tables.pop((edit.number(), edit.number()), None)
            elif tag == _ADDED:
                level, number, size = edit.number(), edit.number(), edit.number()
                smallest, _largest = edit.text(), edit.text()
                added[level, number] = TableFile(level, size, smallest[:-_KEY_TRAILER_BYTES])
            else:
                raise edit.fault(f"has the unknown tag {tag}, so a fork of LevelDB wrote it")
        tables |= added  # within one edit, deletions come first
        start = log.end
    if not numbers.keys() >= {_LOG, _NEXT_FILE, _LAST_SEQUENCE}:
        raise Fault(
            f"the MANIFEST is truncated: its {len(content):,} bytes have no whole edit after "
            f"offset {start}; restore it from a good copy"
        )
    return Manifest(
        content[:start],
        comparator,
        numbers[_LOG],
        numbers[_PREVIOUS_LOG],
        numbers[_NEXT_FILE],
        numbers[_LAST_SEQUENCE],
        {number: table for (_, number), table in tables.items()},
    )


class _Fields:
    def __init__(self, record: bytes, offset: int) -> None:
        self._record = record
        self._offset = offset
        self._position = 0

    def done(self) -> bool:
        return self._position >= len(self._record)

    def number(self) -> int:
        try:
            number, self._position = read_varint(self._record, self._position)
        except ValueError as problem:
            raise self.fault(f"is damaged: {problem}") from None
        return number

    def text(self) -> bytes:
        length = self.number()
        self._position += length
        if self._position > len(self._record):
            raise self.fault("is damaged: a field runs past its end")
        return self._record[self._position - length : self._position]

    def fault(self, problem: str) -> Fault:
        return Fault(f"the MANIFEST's edit at offset {self._offset} {problem}")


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


# A temporary stand-in for a LevelDB folder, for the engine to write in.
#
# Opening a LevelDB rewrites CURRENT, the MANIFEST and the log, and starts compactions; even a
# failed open writes. So the engine gets copies of those, and links to the tables, through which
# it still reads the user's storage.


def fill_shadow(
    folder: Path, in_use: bool, shadow: Path, name: str, manifest: bytes, resources: ExitStack
) -> tuple[Contents, list[CopiedLog]]:
    contents = list_contents(folder, name, manifest)
    # Only live tables: the engine could reuse an orphan's number and write through the link.
    link_tables(shadow, contents.tables.values(), in_use, resources)

    logs = [copy_log(log, shadow) for log in contents.logs.values()]
    replay_tables = sum(-(-log.size // _LOG_BYTES_THAT_FIT_THE_BUFFER) for log in logs)

    next_number = 1 + max(contents.manifest.next_file_number, 0, *contents.tables, *contents.logs)
    (shadow / name).write_bytes(contents.manifest.with_next_file_number(next_number))

    # Compaction would move the data to the temporary disk, and has no switch. Files are numbered
    # in order: the new MANIFEST, the replayed tables, the new log, then compaction's output.
    # Folders under those last names fail the first compaction, and LevelDB tries no other.
    first_blocked = next_number + replay_tables + 1
    for number in range(first_blocked, first_blocked + _BLOCKED_NAMES):
        (shadow / f"{number:06}.ldb").mkdir()
    return contents, logs
