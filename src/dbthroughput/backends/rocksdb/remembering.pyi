from collections.abc import Callable, Iterable, Iterator
from typing import Any

class Remembering(Iterator[Any]):
    last: Any
    def __init__(self, items: Iterable[Any], confirm: Callable[[Any], object]) -> None: ...
    def __next__(self) -> Any: ...
