"""Writes records as the two binary columns `key` and `value`."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.parquet.binding import arrow, parquet
from dbthroughput.backends.parquet.layout import KEY, VALUE

# A group is about as large as Hugging Face makes one of images.
_GROUP_BYTES, _MOST_ROWS_IN_A_GROUP = 8 << 20, 65_536
_LARGEST_VALUE = 1 << 30  # a page's size has 31 bits, and compression can add to it
_ROWS_BETWEEN_PAGE_CHECKS = 8
_SCHEMA = arrow.schema([arrow.field(name, arrow.binary(), False) for name in (KEY, VALUE)])


def write_file(path: Path, records: Iterable[Record]) -> None:
    with path.open("xb") as file:
        with parquet.ParquetWriter(
            file,
            _SCHEMA,
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
            write_batch_size=_ROWS_BETWEEN_PAGE_CHECKS,
        ) as writer:
            group, size = [], 0
            for key, value in records:
                if len(key) + len(value) > _LARGEST_VALUE:
                    raise Fault(f"the record {name_of_key(key)} has over 1 GiB, which is the limit")
                group.append((key, value))
                size += len(key) + len(value)
                if size >= _GROUP_BYTES or len(group) == _MOST_ROWS_IN_A_GROUP:
                    _write_group(writer, group)
                    group, size = [], 0
            if group:
                _write_group(writer, group)
        file.flush()
        os.fsync(file.fileno())


def _write_group(writer: Any, group: list[Record]) -> None:
    writer.write_table(arrow.table(list(map(list, zip(*group, strict=True))), schema=_SCHEMA))
