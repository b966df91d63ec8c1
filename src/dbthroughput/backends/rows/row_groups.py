"""What Parquet's metadata says about the layout of each field, in a file or a Delta table."""

from collections.abc import Sequence
from typing import Any

from dbthroughput.backends.database import FieldLayout

_MOST_GROUPS = 50


def field_layouts(groups: Sequence[Any], names: Sequence[str]) -> list[FieldLayout]:
    """Sizes are those of the decompressed pages. A loader decodes a whole group for a row."""
    groups = [group for group in groups[:: 1 + len(groups) // _MOST_GROUPS] if group.num_rows]
    rows = sum(group.num_rows for group in groups)
    chunks: dict[str, list[tuple[int, Any]]] = {name: [] for name in names}
    for group in groups:
        for chunk in map(group.column, range(group.num_columns)):
            path = chunk.path_in_schema
            chunks.get(path if path in chunks else path.partition(".")[0], []).append(
                (group.num_rows, chunk)
            )
    return [
        FieldLayout(
            name=name,
            unit="row group",
            shape=(round(sum(group.num_rows**2 for group in groups) / rows),),
            compression=own[0][1].compression.lower().replace("uncompressed", "") or None,
            row_bytes=sum(chunk.total_uncompressed_size for _, chunk in own) / rows,
            decoded_bytes=sum(count * chunk.total_uncompressed_size for count, chunk in own) / rows,
        )
        for name, own in chunks.items()
        if own
    ]
