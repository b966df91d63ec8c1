from collections.abc import Callable
from typing import Any

from dbthroughput.records.sample import Sample, Size

class Opener:
    def __init__(
        self,
        open_image: Callable[[bytes, Size | None], Sample] | None,
        spells_out_arrays: bool,
        size: Size | None = None,
    ) -> None: ...
    def open(self, value: object) -> Any: ...

def sample_of(content: object, size: Size | None, spells_out_arrays: bool = False) -> Sample: ...
def bytes_in(value: object) -> int: ...
