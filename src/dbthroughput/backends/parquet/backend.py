"""The Parquet backend."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.format import BackendOption, Capability, Format, Tables, Writing
from dbthroughput.backends.parquet.partitions import find_partitions
from dbthroughput.backends.support.framed import start_of
from dbthroughput.errors import UsageError

_COLUMNS = BackendOption(default="", help="The columns of a row, with commas. By default, all.")
_COLUMN = BackendOption(default="", help="Read this column's cells as plain bytes instead.")
_PARTITIONS = BackendOption(
    default="",
    help="The NAME=VALUE folders that are columns, as in city,year:int. By default, those inside "
    "the dataset.",
)
_MAGIC_NUMBERS = b"PAR1", b"PARE"
_VERIFY = BackendOption(
    default="off", choices=("on", "off"), help="Check the pages that have a checksum."
)


class ParquetFormat(Format, Writing):
    capabilities = Capability.DETECT | Capability.FETCH | Capability.RANGES | Capability.GROUPS
    options = {  # noqa: RUF012
        "columns": _COLUMNS,
        "column": _COLUMN,
        "partitions": _PARTITIONS,
        "verify_checksums": _VERIFY,
    }
    companion_rank = 2

    def detect(self, path: Path) -> bool:
        is_named_so = path.is_file() and path.suffix.lower() == ".parquet"
        if is_named_so or not (start := start_of(path)).startswith(_MAGIC_NUMBERS):
            return is_named_so
        # A tar's first name could start so too. A file that was cut still has its first header.
        with path.open("rb") as file:
            file.seek(-4, os.SEEK_END)
            return start[4:5] == b"\x15" or file.read() in _MAGIC_NUMBERS

    def are_alike(self, one: Path, other: Path) -> bool:
        from dbthroughput.backends.parquet.layout import column_names

        return column_names(one) == column_names(other)

    def settle(self, below_root: Sequence[Path], options: Mapping[str, str]) -> Mapping[str, str]:
        if options["column"] and options["columns"]:
            raise UsageError("the options column and columns contradict each other; give only one")
        return {**options, "partitions": options["partitions"] or find_partitions(below_root)}

    def database(self, opening: Opening) -> Database:
        from dbthroughput.backends.parquet.database import ParquetDb

        return ParquetDb(opening)

    def write(self, path: Path, tables: Tables) -> None:
        from dbthroughput.backends.parquet.writer import write_file

        for _, records in tables:
            write_file(path, records)

    def as_read_back(self, records: Iterable[Record]) -> Iterable[Record]:
        from dbthroughput.backends.parquet.writer import as_read_back

        return as_read_back(records)

    def versions(self) -> Mapping[str, str]:
        from dbthroughput.backends.parquet.binding import arrow

        return {"pyarrow": arrow.__version__}


FORMAT = ParquetFormat()
