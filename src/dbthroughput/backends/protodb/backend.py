"""The protodb backend."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.mapped import (
    Content,
    MappedFileBackend,
    locator_at,
    offset_in,
    write_new_file,
)
from dbthroughput.backends.protodb.format import (
    encode_records,
    starts_like_protodb,
    tensor_at,
    tensor_of_bytes,
)
from dbthroughput.backends.source import PythonSource, RecordSource
from dbthroughput.backends.table import Getter, Table

_BYTES_TO_DETECT_BY = 1 << 16


class ProtoDbTable(Table):
    def __init__(self, content: Content) -> None:
        self._content = content

    def records(self, start: bytes | None = None, is_key: bool = False) -> Iterator[Record]:
        return ((key, self.value()) for key in self.steps(start, is_key, keys_only=False))

    def steps(self, start: bytes | None, is_key: bool, keys_only: bool) -> Iterator[bytes]:
        offset = offset_in(start)
        while offset < len(self._content):
            name, value_start, end = tensor_at(self._content, offset)
            self._offset, self._value = offset, slice(value_start, end)
            yield name
            offset = end

    def value(self) -> bytes:
        return self._content[self._value]

    def locator(self, key: bytes) -> bytes:
        return locator_at(self._offset)

    def getter(self, keys_only: bool) -> Getter:
        def get(locator: bytes) -> Record:
            name, start, end = tensor_at(self._content, offset_in(locator))
            return name, b"" if keys_only else self._content[start:end]

        return get


class ProtoDbBackend(MappedFileBackend):
    @classmethod
    def detect(cls, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_BYTES_TO_DETECT_BY)
        return starts_like_protodb(start, path.stat().st_size) or path.suffix.lower() == ".protodb"

    def _open_table(self, table: str) -> Table:
        return ProtoDbTable(self._content)

    def _open_key_source(self, table: str) -> RecordSource:
        return PythonSource(ProtoDbTable(self._map_for_listing()))

    def _estimate_count(self, table: str, mean_record_bytes: float) -> float:
        return len(self._content) / mean_record_bytes

    @classmethod
    def write(cls, path: Path, records: Iterable[Record]) -> None:
        write_new_file(path, encode_records(records))

    @classmethod
    def _fit_value(cls, key: bytes, value: bytes) -> bytes:
        return tensor_of_bytes(key, value)
