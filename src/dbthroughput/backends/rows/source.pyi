from collections.abc import Callable

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import RecordSource

class RowSource(RecordSource):
    def __init__(self, table: object, gives_fields: bool) -> None: ...

class RowPrefetcher(Prefetcher):
    def __init__(self, request: Callable[[int, int], None]) -> None: ...
