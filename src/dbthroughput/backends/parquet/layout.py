"""What a file's footer says about its columns and row groups."""

import os
from pathlib import Path
from typing import Any, NamedTuple

from dbthroughput.backends.faults import Fault, errors_about
from dbthroughput.backends.parquet.binding import arrow, explain, parquet
from dbthroughput.backends.parquet.cells import holds_bytes, holds_files
from dbthroughput.units import some_of

KEY, VALUE = "key", "value"


class Group(NamedTuple):
    first_row: int
    rows: int
    bytes: int  # of the column, decompressed


class Layout(NamedTuple):
    metadata: Any
    column: str
    has_keys: bool  # else a row's key is its position
    left_out: list[str]
    groups: list[Group]


def open_file(path: Path) -> Any:
    """pyarrow would take a name for a URI, and cannot encode every name."""
    if path.is_dir():
        raise Fault("not a database of this type, which is one file: this is a folder")
    return arrow.OSFile(os.fsencode(path))


def read_layout(path: Path, column: str) -> Layout:
    with errors_about(path, explain), open_file(path) as file:
        opened = parquet.ParquetFile(file)
        metadata, schema = opened.metadata, opened.schema_arrow
        sizes = _sizes(metadata, schema.names, opened.reader.column_paths)
        is_keyed = schema.names == [KEY, VALUE] and all(map(holds_bytes, schema.types))
        if not sizes:
            raise Fault("it has no columns, and so no records")
        column = column or (VALUE if is_keyed else max(sizes, key=lambda name: sum(sizes[name])))
        if schema.names.count(column) != 1:
            known = some_of(list(map(repr, schema.names)))
            raise Fault(f"it has no single column {column!r}; its columns are {known}")
        has_keys = is_keyed and column == VALUE
        left_out = [] if has_keys else [name for name in schema.names if name != column]
        if holds_files(schema.field(column).type):
            left_out.append(f"{column}.path")
        groups, first_row = [], 0
        for number, size in enumerate(sizes[column]):
            groups.append(Group(first_row, metadata.row_group(number).num_rows, size))
            first_row += groups[-1].rows
        if first_row != metadata.num_rows:
            raise Fault("the file is damaged: its footer gives two different counts of rows")
        return Layout(metadata, column, has_keys, left_out, groups)


def _sizes(metadata: Any, names: list[str], leaves: list[list[str]]) -> dict[str, list[int]]:
    """Returns each column's bytes in each group. A nested column is stored as several."""
    sizes = {name: [0] * metadata.num_row_groups for name in names}
    for number in range(metadata.num_row_groups):
        group = metadata.row_group(number)
        for index, leaf in enumerate(leaves):
            sizes[leaf[0]][number] += group.column(index).total_uncompressed_size
    return sizes
