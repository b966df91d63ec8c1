from collections.abc import Iterable

from _typeshed import ReadableBuffer

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.orders import Order
from dbthroughput.measure.compiled.share import ReaderShare

class Lookups(ReaderShare):
    def __init__(
        self,
        sources: Iterable[RecordSource],
        locators: ReadableBuffer,
        bounds: ReadableBuffer,
        table_ends: ReadableBuffer,
        order: Order,
        first: int,
        last: int,
        prefetchers: Iterable[Prefetcher] = (),
        depth: int = 0,
    ) -> None: ...
