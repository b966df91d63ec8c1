"""The TFRecord backend."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database
from dbthroughput.backends.format import READAHEAD, BackendOption
from dbthroughput.backends.support.framed import FramedFormat
from dbthroughput.backends.support.framed_cursor import FramedCursor
from dbthroughput.backends.tfrecord.native_cursor import (
    TfRecordCursor,
    framed,
    starts_with_a_length,
)

if TYPE_CHECKING:
    from dbthroughput.backends.support.framed_cursor import Input

_VERIFY = BackendOption(default="off", choices=("on", "off"), help="Check each value's CRC-32C.")


class TfRecordFormat(FramedFormat):
    options = {"readahead": READAHEAD, "verify_checksums": _VERIFY}  # noqa: RUF012
    endings = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
    holds_keys = False

    def starts_file(self, start: bytes) -> bool:
        return starts_with_a_length(start)

    def cursor(self, content: "Input", database: Database) -> FramedCursor:
        if not database.verified:
            return TfRecordCursor(content, None)
        import google_crc32c

        return TfRecordCursor(content, google_crc32c.value)

    def encode(self, records: Iterable[Record]) -> Iterator[bytes]:
        import google_crc32c

        return (framed(value, google_crc32c.value(value)) for _, value in records)


FORMAT = TfRecordFormat()
