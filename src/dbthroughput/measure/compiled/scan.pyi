from array import array
from collections.abc import Callable, Iterable

from dbthroughput.backends.key_patterns import KeyPatterns
from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.share import ReaderShare

class Scan(ReaderShare):
    def __init__(
        self,
        sources: Iterable[RecordSource],
        prefixes: Iterable[bytes],
        excluded: KeyPatterns,
        on_excluded: Callable[[int], object],
        skip: int,
        stride: int,
        count: int,
        start: tuple[int, bytes] | None = None,
    ) -> None: ...
    def pass_over(self, count: int) -> int: ...
    def position(self) -> tuple[int, bytes]: ...
    def list_locators(
        self, count: int, offset: int, table_counts: list[int]
    ) -> tuple[bytes, array[int]]: ...
