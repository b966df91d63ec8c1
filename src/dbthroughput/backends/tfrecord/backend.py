"""The TFRecord backend."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from dbthroughput.backends.cursor import Record, key_at
from dbthroughput.backends.database import Opening
from dbthroughput.backends.format import READAHEAD, BackendOption
from dbthroughput.backends.support.framed import FramedDatabase, FramedFormat
from dbthroughput.backends.support.framed_cursor import FramedCursor
from dbthroughput.backends.tfrecord.native_cursor import (
    TfRecordCursor,
    framed,
    starts_with_a_length,
)

if TYPE_CHECKING:
    from dbthroughput.backends.support.framed_cursor import Input

_VERIFY = BackendOption(default="off", choices=("on", "off"), help="Check each value's CRC-32C.")


class _TfRecord(FramedDatabase):
    has_own_keys = False

    def cursor_over(self, content: "Input") -> FramedCursor:
        if not self.verified:
            return TfRecordCursor(content, None)
        import google_crc32c

        return TfRecordCursor(content, google_crc32c.value)


class TfRecordFormat(FramedFormat):
    options = {"readahead": READAHEAD, "verify_checksums": _VERIFY}  # noqa: RUF012
    endings = (".tfrecord", ".tfrecords", ".tfrecord.gz", ".tfrecords.gz")
    holds_keys = False

    def starts_file(self, start: bytes) -> bool:
        return starts_with_a_length(start)

    def framed_database(self, opening: Opening, is_native: bool) -> FramedDatabase:
        return _TfRecord(opening, self, is_native)

    def as_read_back(self, records: Iterable[Record]) -> Iterable[Record]:
        return ((key_at(number), value) for number, (_, value) in enumerate(records))

    def encode(self, records: Iterable[Record]) -> Iterator[bytes]:
        import google_crc32c

        return (framed(value, google_crc32c.value(value)) for _, value in records)


FORMAT = TfRecordFormat()
