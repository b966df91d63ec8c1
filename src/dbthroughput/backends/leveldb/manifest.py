"""The MANIFEST: a log of edits that add up to the list of live tables."""

from typing import NamedTuple

from msgspec import Struct

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.support.log_format import Log, frame_record
from dbthroughput.backends.support.varints import encode_varint, read_varint

DEFAULT_COMPARATOR = b"leveldb.BytewiseComparator"

_COMPARATOR, _LOG, _NEXT_FILE, _LAST_SEQUENCE, _COMPACT_POINTER, _DELETED, _ADDED = range(1, 8)
_PREVIOUS_LOG = 9
_KEY_TRAILER_BYTES = 8  # a sequence number and a type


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
