"""The Parquet backend."""

from collections.abc import Mapping
from pathlib import Path

from dbthroughput.backends.database import Database, Opening
from dbthroughput.backends.format import BackendOption, Capability, Format, Tables, Writing
from dbthroughput.backends.support.streams import start_of

_COLUMN = BackendOption(default="", help="The column to read. By default, the largest.")
_VERIFY = BackendOption(
    default="off", choices=("on", "off"), help="Check the pages that have a checksum."
)


class ParquetFormat(Format, Writing):
    capabilities = Capability.DETECT | Capability.FETCH | Capability.RANGES | Capability.GROUPS
    options = {"column": _COLUMN, "verify_checksums": _VERIFY}  # noqa: RUF012
    companion_rank = 2

    def detect(self, path: Path) -> bool:
        is_named_so = path.is_file() and path.suffix.lower() == ".parquet"
        return is_named_so or start_of(path).startswith(b"PAR1")

    def settle(self, first_part: Path, options: Mapping[str, str]) -> Mapping[str, str]:
        if options["column"]:
            return options
        from dbthroughput.backends.parquet.layout import read_layout

        return {**options, "column": read_layout(first_part, "").column}

    def database(self, opening: Opening) -> Database:
        from dbthroughput.backends.parquet.database import ParquetDb

        return ParquetDb(opening)

    def write(self, path: Path, tables: Tables) -> None:
        from dbthroughput.backends.parquet.writer import write_file

        for _, records in tables:
            write_file(path, records)

    def versions(self) -> Mapping[str, str]:
        from dbthroughput.backends.parquet.binding import arrow

        return {"pyarrow": arrow.__version__}


FORMAT = ParquetFormat()
