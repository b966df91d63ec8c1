from collections.abc import Callable

from dbthroughput.backends.faults import DatasetFault
from dbthroughput.measure.compiled.share import ReaderShare
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.drivers.pipeline import Pipeline

_Observer = Callable[[bytes, bytes], object] | None

class NoRecords(DatasetFault): ...

class Wraparound:
    items_in_pass: int
    def __init__(self, share: ReaderShare, locking: bool = False) -> None: ...
    def switch_share(self, share: ReaderShare) -> None: ...

class RecordDriver(Driver):
    def __init__(
        self, wraparound: Wraparound, keys_only: bool, observe: _Observer, latency: bool
    ) -> None: ...

class PipelineDriver(Driver):
    def __init__(
        self, pipeline: Pipeline, wraparound: Wraparound, observe: _Observer, latency: bool
    ) -> None: ...
