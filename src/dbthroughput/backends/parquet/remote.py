"""Fetches a row group from a bucket in few requests. pyarrow would make one for each page."""

import io
import os
from typing import Any

from dbthroughput.storage import Ranges

_SMALL_GAP = 64 << 10


def ranges_of(metadata: Any, number: int, leaves: list[int]) -> list[tuple[int, int]]:
    """Returns the offset and size of each. They reach to the next group, if that is near."""
    spans = sorted(_span_of(metadata.row_group(number).column(leaf)) for leaf in leaves)
    if spans and number + 1 < metadata.num_row_groups:
        following = _span_of(metadata.row_group(number + 1).column(min(leaves)))[0]
        spans += [(following, following)] * (0 <= following - spans[-1][1] <= _SMALL_GAP)
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        is_near = joined and start - joined[-1][1] <= _SMALL_GAP
        joined.append((joined.pop()[0] if is_near else start, end))
    return [(start, end - start) for start, end in joined]


def _span_of(chunk: Any) -> tuple[int, int]:
    start = min(filter(None, [chunk.dictionary_page_offset, chunk.data_page_offset]), default=0)
    return start, start + chunk.total_compressed_size


class Window(io.RawIOBase):
    """A file for pyarrow, which has the ranges that were last loaded in memory."""

    def __init__(self, file: Ranges) -> None:
        self._file, self._offset = file, 0
        self._loaded: list[tuple[int, bytes]] = []

    def load(self, ranges: list[tuple[int, int]], is_scan: bool) -> None:
        self._loaded = []
        read = self._file.scan if is_scan else self._file.read
        self._loaded = [(offset, read(offset, size)) for offset, size in ranges]

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self._file.size())[whence]
        return self._offset

    def read(self, size: int = -1) -> bytes:
        offset = self._offset
        holders = ((x, y) for x, y in self._loaded if x <= offset <= offset + size <= x + len(y))
        start, holder = next(holders, (0, None))
        content = (
            self._file.read(offset, size)
            if holder is None
            else holder[offset - start : offset - start + size]
        )
        self._offset += len(content)
        return content
