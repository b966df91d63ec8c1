"""The tar backend."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.faults import name_of_key
from dbthroughput.backends.support.framed import FramedFormat
from dbthroughput.backends.support.framed_cursor import FramedCursor
from dbthroughput.backends.tar.native_cursor import TarCursor, starts_with_a_header
from dbthroughput.notice import Notice

if TYPE_CHECKING:
    from dbthroughput.backends.support.framed_cursor import Input


class TarFormat(FramedFormat):
    endings = (".tar", ".tar.gz", ".tgz")
    companion_rank = 1

    def starts_file(self, start: bytes) -> bool:
        return starts_with_a_header(start)

    def cursor(self, content: "Input", database: Database) -> FramedCursor:
        def on_skipping(name: bytes) -> None:
            finding = f"Members that belong to no sample are left out, such as {name_of_key(name)}."
            remedy = "A sample's members are regular files with names like KEY.FIELD."
            database.warn_once(Notice("skipped-members", finding, remedy))

        return TarCursor(content, on_skipping)

    def encode(self, records: Iterable[Record]) -> Iterator[bytes]:
        from dbthroughput.backends.tar.writer import encode_samples

        return encode_samples(records)


FORMAT = TarFormat()
