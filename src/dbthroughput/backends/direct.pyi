from collections.abc import Sequence

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import RecordSource

class Placer(Prefetcher):
    def close(self) -> None: ...

class DirectReader:
    pid: int
    def __init__(self, depth: int) -> None: ...
    def table(
        self, placer: Placer, part: int, makes_bytes: bool
    ) -> tuple[RecordSource, Prefetcher]: ...
    def values_of(self, wanted: Sequence[tuple[Placer, bytes | None]]) -> list[bytes | None]: ...
