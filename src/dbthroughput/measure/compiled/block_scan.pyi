from collections.abc import Callable, Iterable

from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.orders import Order
from dbthroughput.measure.compiled.share import ReaderShare

class BlockScan(ReaderShare):
    def __init__(
        self,
        sources: Iterable[RecordSource],
        scan_of: Callable[[int], ReaderShare],
        order: Order,
        first: int,
        last: int,
    ) -> None: ...
