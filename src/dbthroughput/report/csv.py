"""A row for each result, safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Sequence

from dbthroughput.document import Document
from dbthroughput.report.rows import FIELD_TYPES, rows_of

_STARTS_OF_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def render(documents: Sequence[Document]) -> str:
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerow(FIELD_TYPES)
    # All text is quoted: a spreadsheet may also split at semicolons or spaces.
    writer = csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_cell, row.values()) for row in rows_of(documents))
    return table.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(_STARTS_OF_A_FORMULA):
        return f"'{value}"
    return str(value).lower() if isinstance(value, bool) else value
