from collections.abc import Callable
from contextlib import ExitStack

from dbthroughput.backends.source import RecordSource

class Slot:
    def close(self) -> None: ...

class LazySource(RecordSource):
    def __init__(
        self, slot: Slot, open: Callable[[ExitStack], RecordSource], like: RecordSource
    ) -> None: ...

def blank_like(source: RecordSource) -> RecordSource: ...
