"""LevelDB's log format, in which the MANIFEST is written too.

The file is a run of 32 KiB blocks. A record is cut into fragments that stay within a block,
each with a header: a masked CRC-32C, a length and a type.
"""

import struct
from collections.abc import Iterator

import google_crc32c

from dbthroughput.backends.faults import Fault

BLOCK_SIZE = 32 * 1024

_HEADER = struct.Struct("<IHB")
_PADDING, _WHOLE, _FIRST, _MIDDLE, _LAST = range(5)


def read_records(content: bytes, name: str) -> Iterator[tuple[bytes, int]]:
    """Each record, with the offset just past it.

    Like LevelDB, this stops quietly at a cut last record: its writer died before committing it.
    """
    offset = 0
    fragments: list[bytes] = []
    while offset + _HEADER.size <= len(content):
        block_end = offset - offset % BLOCK_SIZE + BLOCK_SIZE
        if offset + _HEADER.size > block_end:
            offset = block_end
            continue
        checksum, length, kind = _HEADER.unpack_from(content, offset)
        end = offset + _HEADER.size + length
        if kind == _PADDING and length == 0:
            # Old versions extend the file with zeros; data behind zeros means lost records.
            if content.count(0, offset) < len(content) - offset:
                raise _damage_at(name, offset)
            return
        if end > block_end:
            raise _damage_at(name, offset)
        if end > len(content):
            return
        fragment = content[offset + _HEADER.size : end]
        expected = {_MIDDLE, _LAST} if fragments else {_WHOLE, _FIRST}
        if fragments == [b""]:  # old versions could abandon an empty fragment at a block's end
            expected |= {_WHOLE, _FIRST}
        if kind not in expected or checksum != _checksum(kind, fragment):
            raise _damage_at(name, offset)
        fragments.append(fragment)
        offset = end
        if kind in (_WHOLE, _LAST):
            yield b"".join(fragments), end
            fragments = []


def frame_record(record: bytes, offset: int) -> bytes:
    """What to append to a log that ends at `offset`, to add `record`."""
    framed = b""
    first = True
    while True:
        room = BLOCK_SIZE - (offset + len(framed)) % BLOCK_SIZE
        if room < _HEADER.size:
            framed += bytes(room)
            continue
        fragment, record = record[: room - _HEADER.size], record[room - _HEADER.size :]
        kind = (_FIRST if first else _MIDDLE) if record else (_WHOLE if first else _LAST)
        framed += _HEADER.pack(_checksum(kind, fragment), len(fragment), kind) + fragment
        if not record:
            return framed
        first = False


def _checksum(kind: int, fragment: bytes) -> int:
    crc: int = google_crc32c.value(bytes([kind]) + fragment)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _damage_at(name: str, offset: int) -> Fault:
    return Fault(f"{name} is damaged at offset {offset}; restore it from a good copy")
