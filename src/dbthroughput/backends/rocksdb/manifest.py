"""The little that we need of RocksDB's MANIFEST: the fields with which each edit starts."""

from dataclasses import dataclass, field

from dbthroughput.backends.support.log_format import Log
from dbthroughput.backends.support.varints import read_varint

_COMPARATOR, _LOG, _OLDEST_LOG = 1, 2, 10
_NUMBERS = {_LOG, 3, 4, 9, _OLDEST_LOG, 203}


@dataclass
class Manifest:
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
