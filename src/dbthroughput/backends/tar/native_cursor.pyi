from collections.abc import Callable, Iterator

from dbthroughput.backends.support.framed_cursor import FramedCursor, Input

LONGEST_NAME: int
PLAIN_FIELD: bytes

def starts_with_a_header(start: bytes) -> bool: ...
def key_of(name: bytes) -> bytes | None: ...

class TarCursor(FramedCursor):
    def __init__(
        self,
        content: Input,
        on_skipping: Callable[[bytes], object],
        linked_content: Callable[[int], bytes],
        fields_class: type | None = None,
    ) -> None: ...
    def members(self) -> Iterator[tuple[bytes, str, bytes, int, int]]: ...
    def content(self, start: int, size: int) -> bytes: ...
