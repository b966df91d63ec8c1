"""The cursor that callers get: several tables in turn, with the engine's errors made ours."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from dbthroughput.backends.cursor import Cursor, IteratorCursor, Record
from dbthroughput.errors import UsageError


class TableChain(IteratorCursor):
    def __init__(
        self, cursors: list[Cursor], explaining: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """`explaining` must refer to the cursors' `Backend`, which then stays open."""

        # Closures, not methods: without a cycle, a dropped cursor frees its database at once.
        def scan() -> Iterator[Record]:
            with explaining():
                for cursor in cursors:
                    cursor.seek_to_first()
                    yield from cursor

        def rest_of(cursor: Cursor) -> Iterator[Record]:
            with explaining():
                yield from cursor

        def seek(key: bytes) -> Iterator[Record]:
            if len(cursors) > 1:
                raise UsageError("each table has its own order: seek on cursor(TABLE)")
            with explaining():
                cursors[0].seek(key)
            return rest_of(cursors[0])

        self._cursors = cursors
        super().__init__(scan, seek)

    def __iter__(self) -> Iterator[Record]:
        self._require_usable()
        while self.valid():
            record = self._record()
            self._current = None
            yield record

    def close(self) -> None:
        if not self._closed:
            super().close()
            for cursor in self._cursors:
                cursor.close()
