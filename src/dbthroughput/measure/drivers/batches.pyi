from dbthroughput.measure.drivers.accelerator import Accelerator
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.loaders.feed import Feed

class LoaderDriver(Driver):
    def __init__(self, feed: Feed) -> None: ...

class PacedDriver(Driver):
    def __init__(self, inner: Driver, accelerator: Accelerator, items_in_a_step: int) -> None: ...
