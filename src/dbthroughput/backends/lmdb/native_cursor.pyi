from collections.abc import Callable, Mapping

from dbthroughput.backends.direct import Placer
from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import RecordSource

class LmdbCursor(RecordSource):
    def __init__(
        self,
        addresses: Mapping[str, int],
        transaction: int,
        table: int,
        handle: int,
        flags: int,
        is_sorted: bool,
        entries: int,
        is_main: bool,
        raise_for: Callable[[int], None],
    ) -> None: ...
    def close(self) -> None: ...

class LmdbPlacer(Placer):
    def __init__(
        self,
        descriptor: int,
        cursor: RecordSource,
        leaves: Prefetcher,
        page_size: int,
        is_1_0: bool,
    ) -> None: ...
