from collections.abc import Callable, Collection, Iterable
from typing import Self

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.source import RecordSource

class LmdbCursor(RecordSource):
    def __init__(
        self,
        get: int,
        handle: int,
        entries: int,
        may_hold_tables: bool,
        raise_for: Callable[[int], None],
    ) -> None: ...
    def close(self) -> None: ...

class CheckedRecords:
    def __init__(
        self,
        records: Iterable[Record],
        entries: int,
        table_keys: Collection[bytes],
        is_table: Callable[[bytes], bool] | None,
    ) -> None: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Record: ...
