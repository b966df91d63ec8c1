"""Writes rows with the columns that they came with, and other records as `key` and `value`."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import Any

from dbthroughput.backends.cursor import Record, key_at
from dbthroughput.backends.faults import Fault, name_of_key
from dbthroughput.backends.parquet.batches import Row
from dbthroughput.backends.parquet.binding import arrow, parquet
from dbthroughput.backends.parquet.layout import KEY, VALUE
from dbthroughput.backends.support.batches import in_batches

# A group is about as large as Hugging Face makes one of images.
_GROUP_BYTES, _MOST_ROWS_IN_A_GROUP = 8 << 20, 65_536
_LARGEST_VALUE = 1 << 30  # a page's size has 31 bits, and compression can add to it
_ROWS_BETWEEN_PAGE_CHECKS = 8
_KEYED = arrow.schema([arrow.field(name, arrow.binary(), False) for name in (KEY, VALUE)])


def write_file(path: Path, records: Iterable[Record]) -> None:
    groups = in_batches(map(_checked, records), _GROUP_BYTES, _MOST_ROWS_IN_A_GROUP)
    first = next(groups, None)
    schema = _schema_of(first[0][1]) if first else _KEYED
    with path.open("xb") as file:
        with parquet.ParquetWriter(
            file,
            schema,
            use_dictionary=schema is not _KEYED,
            write_statistics=schema is not _KEYED,
            write_page_checksum=True,
            write_batch_size=_ROWS_BETWEEN_PAGE_CHECKS,
        ) as writer:
            for group in chain([first] if first else [], groups):
                writer.write_table(_table_of(group, schema))
        file.flush()
        os.fsync(file.fileno())


def as_read_back(records: Iterable[Record]) -> Iterator[Record]:
    """A row's key is its position."""
    for number, (key, value) in enumerate(records):
        yield key_at(number) if isinstance(value, Row) else key, value


def _checked(record: Record) -> Record:
    if sum(map(len, record)) > _LARGEST_VALUE:
        raise Fault(f"the record {name_of_key(record[0])} has over 1 GiB, which is the limit")
    return record


def _schema_of(value: bytes) -> Any:
    return value.rows.schema if isinstance(value, Row) else _KEYED


def _table_of(group: list[Record], schema: Any) -> Any:
    pieces = []
    for _, run in groupby(group, lambda record: id(getattr(record[1], "rows", None))):
        keys, values = zip(*run, strict=True)
        if not _schema_of(values[0]).equals(schema):
            raise Fault("the parts differ in their columns or types; copy them without --parts")
        if isinstance(first := values[0], Row):
            is_a_stretch = values[-1].number - first.number + 1 == len(values)
            rows = first.rows.slice(first.number, len(values))
            pieces.append(rows if is_a_stretch else first.rows.take([x.number for x in values]))
        else:
            pieces += arrow.table([list(keys), list(values)], schema=schema).to_batches()
    return arrow.Table.from_batches(pieces, schema)
