from collections.abc import Callable, Iterable, Iterator
from typing import Any

class Remembering(Iterator[Any]):
    def __init__(
        self,
        items: Iterable[Any],
        confirm: Callable[[Any], None],
        on_empty: Callable[[bytes], bool] | None,
    ) -> None: ...
    def __next__(self) -> Any: ...
