from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Size: TypeAlias = tuple[int, int]
Place: TypeAlias = tuple[Any, ...]

class Sample:
    content: Any
    first: Array | None
    layout: str
    def __init__(self, content: Any, first: Array | None = None, layout: str = "") -> None: ...

class Undecodable(Exception): ...
class WrongKind(Undecodable): ...

class NeedsCode(Undecodable):
    wrappers: tuple[str, ...]

class BadRecord(Exception):
    index: int
    def __init__(self, index: int, problem: str) -> None: ...
