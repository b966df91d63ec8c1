"""A line for each result, in the user's own format."""

import re
from collections.abc import Sequence
from string import Formatter

from dbthroughput.document import Document
from dbthroughput.errors import UsageError
from dbthroughput.report.rows import FIELD_TYPES, Row, rows_of


class Template:
    """Like `str.format`, but with named fields only. Any mistake shows when it is made."""

    def __init__(self, text: str) -> None:
        try:
            self._parts = list(Formatter().parse(text))
        except ValueError as error:
            raise UsageError(f"--template: {error}; write a brace twice to get one") from None
        for _, name, layout, conversion in self._parts:
            if name is not None:
                _check_field(name, layout or "", conversion)

    def render(self, documents: Sequence[Document]) -> str:
        return "".join(f"{self._line(row)}\n" for row in rows_of(documents) if not row["error"])

    def _line(self, row: Row) -> str:
        return "".join(
            text + (format(row[name], layout or "") if name and row[name] is not None else "")
            for text, name, layout, _ in self._parts
        )


def _check_field(name: str, layout: str, conversion: str | None) -> None:
    if name not in FIELD_TYPES:
        raise UsageError(
            f"--template: there is no field {{{name}}}; the fields are {', '.join(FIELD_TYPES)}"
        )
    if conversion or re.search(r"[{}]|\d{4}|c$", layout):
        raise UsageError(f"--template: {name} takes only a plain format, such as .0f or >12")
    try:
        format(FIELD_TYPES[name](), layout)
    except ValueError as error:
        raise UsageError(f"--template: {name} cannot have the format {layout!r}: {error}") from None
