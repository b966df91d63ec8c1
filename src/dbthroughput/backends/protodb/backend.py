"""The protodb backend."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.protodb import format
from dbthroughput.backends.support.mapped import MappedDatabase, MappedFormat, MappedTable

_BYTES_TO_DETECT_BY = 1 << 16


class ProtoDbFormat(MappedFormat):
    def detect(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_BYTES_TO_DETECT_BY)
        is_named_so = path.suffix.lower() == ".protodb"
        return is_named_so or format.starts_like_protodb(start, path.stat().st_size)

    def database(self, opening: Opening) -> Database:
        return _ProtoDb(opening)

    def encode(self, records: Iterable[Record]) -> Iterator[bytes]:
        return format.encode_records(records)

    def fit(self, records: Iterable[Record]) -> Iterable[Record]:
        return ((key, format.tensor_of_bytes(key, value)) for key, value in records)


class _ProtoDbTable(MappedTable):
    record_at = staticmethod(format.tensor_at)


class _ProtoDb(MappedDatabase):
    table_class = _ProtoDbTable


FORMAT = ProtoDbFormat()
