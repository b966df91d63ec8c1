from collections.abc import Callable, Mapping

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
