from collections.abc import Callable
from typing import Any

from dbthroughput.records.sample import Sample, Size

class Opener:
    first_image: Sample | None
    def __init__(
        self,
        open_image: Callable[[bytes, Size | None], Sample] | None,
        spells_out_arrays: bool,
        size: Size | None = None,
    ) -> None: ...
    def open(self, value: object) -> Any: ...

def bytes_in(value: object) -> int: ...
