from collections.abc import Callable, Collection, Iterable
from typing import Any

class CheckedRecords:
    seen: int
    def __init__(
        self,
        items: Iterable[Any],
        entries: int,
        table_keys: Collection[bytes],
        is_table: Callable[[bytes], bool] | None,
    ) -> None: ...
    def __iter__(self) -> CheckedRecords: ...
    def __next__(self) -> Any: ...
