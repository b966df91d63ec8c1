"""Finds the content of hard links. GNU tar stores a file that it has met before as one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing

from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.tar.native_cursor import TarCursor

HARD_LINK, REGULAR = "1", "\x0007"

_MOST_KEPT_BYTES = 1 << 30

Extent = tuple[int, int]  # an offset and a size


class Links:
    """It reads nothing until the first link is met, and from then on each header once."""

    def __init__(self, new_cursor: Callable[[], TarCursor], is_stream: bool) -> None:
        self._new_cursor, self._is_stream = new_cursor, is_stream
        self._lock = threading.Lock()
        self._targets: dict[int, Extent] = {}  # by the link's offset
        self._kept: dict[Extent, bytes] = {}
        self._links: Iterator[tuple[int, Extent]] | None = None

    def content(self, link: int) -> bytes:
        with self._lock:
            if self._links is None:
                self._cursor = self._new_cursor()
                self._links = _links_in(self._cursor)
                if self._is_stream:
                    self._keep_all_targets(self._links)
            while link not in self._targets:
                if (found := next(self._links, None)) is None:
                    raise Fault(f"the hard link at offset {link:,} leads nowhere")
                self._targets[found[0]] = found[1]
            extent = self._targets[link]
            return self._kept[extent] if self._is_stream else self._cursor.content(*extent)

    def _keep_all_targets(self, links: Iterator[tuple[int, Extent]]) -> None:
        """A stream cannot go back to them."""
        self._targets = dict(links)
        extents = sorted(set(self._targets.values()))
        if sum(size for _, size in extents) > _MOST_KEPT_BYTES:
            raise Fault("its hard links name over 1 GiB, which is the limit; decompress it")
        with closing(self._new_cursor()) as cursor:
            self._kept = {extent: cursor.content(*extent) for extent in extents}


def _links_in(cursor: TarCursor) -> Iterator[tuple[int, Extent]]:
    """A link means the last member of that name before it."""
    extents: dict[bytes, Extent] = {}
    for name, kind, target, start, size in cursor.members():
        if kind in REGULAR:
            extents[name] = start, size
        elif kind == HARD_LINK:
            if target not in extents:
                raise Fault(
                    f"the member {name_of_key(name)} is a hard link to {name_of_key(target)}, "
                    "which is no file before it; pack the tar with --hard-dereference"
                )
            extents[name] = extents[target]
            yield start, extents[target]
