from collections.abc import Callable, Generator

from dbthroughput.backends.table import Table

class RecordSource:
    part: int
    is_sorted: bool
    def rewind(self) -> None: ...

class PythonSource(RecordSource):
    def __init__(self, table: Table) -> None: ...

def records_of(
    source: RecordSource, from_key: bytes, wanted: Callable[[bytes], bool]
) -> Generator[tuple[bytes, bytes | None]]: ...
