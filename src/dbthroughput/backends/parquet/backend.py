"""The Parquet backend."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dbthroughput.backends.conventions import find_partitions
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.format import (
    BackendOption,
    Capability,
    FileFormat,
    Tables,
    Writing,
)
from dbthroughput.errors import UsageError
from dbthroughput.storage import File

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


class ParquetFormat(FileFormat, Writing):
    capabilities = Capability.DETECT | Capability.FETCH | Capability.RANGES | Capability.GROUPS
    options = {  # noqa: RUF012
        "columns": _COLUMNS,
        "column": _COLUMN,
        "partitions": _PARTITIONS,
        "verify_checksums": _VERIFY,
    }
    companion_rank = 2
    endings = (".parquet",)

    def recognises(self, file: File) -> bool:
        if not (start := file.read(0, 5)).startswith(_MAGIC_NUMBERS):
            return False
        # A tar's first name could start so too. A file that was cut still has its first header.
        return start[4:] == b"\x15" or file.read(file.size() - 4, 4) in _MAGIC_NUMBERS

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
