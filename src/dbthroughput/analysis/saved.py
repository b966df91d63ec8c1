"""Reads result files, and says what is wrong with one that cannot be read."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbthroughput import __version__
from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explain.explanation import Explanation
from dbthroughput.analysis.ranking import Sweep
from dbthroughput.backends.faults import Fault, errors_about
from dbthroughput.datasets.inspection import Inspection
from dbthroughput.document import SCHEMA, Document, members_of
from dbthroughput.measure.result import Result
from dbthroughput.measure.workload import Workload

_MAX_FILE_BYTES = 512 << 20
_KINDS: dict[str, type[Document]] = {
    each.kind: each for each in (Result, Comparison, Sweep, Inspection, Explanation)
}
_NOT_OURS = "not a dbthroughput result file"
_LARGEST_NUMBER = 1e30
_LONGEST_LITERAL = len("false")
_ABOVE_ZERO = re.compile(
    r"(ratio|seconds_per_item|\.low|\.high|(summary|intervals\[\d+\])\.(items|seconds|items_per_second))$"
)
_NEVER_EMPTY = ("runs", "intervals", "readers", "hosts", "samples", "cases")


def looks_saved(path: Path) -> bool:
    """A database is never a pipe, and no binary format starts like JSON."""
    with suppress(OSError):
        if path.is_dir():
            return False
        if path.suffix.lower() == ".json" or path.is_fifo():
            return True
        if path.is_file():
            with path.open("rb", buffering=0) as file:
                return bool(re.match(rb'(\xef\xbb\xbf)?[\s\[]*\{\s*"\w+"\s*:', file.read(100)))
    return False


def load_documents(path: Path) -> list[Document]:
    """A file has one, unless `report` has put several in a list."""
    with errors_about(path):
        content = _parse(_read(path))
        return [
            _document(each)
            for each in (content if content and type(content) is list else [content])
        ]


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            too_large = path.stat().st_size > _MAX_FILE_BYTES
            content = b"" if too_large else file.read(_MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise Fault(f"{_NOT_OURS}: it is a folder") from None
    except FileNotFoundError:
        raise Fault("no such file") from None
    if too_large or len(content) > _MAX_FILE_BYTES:
        raise Fault("it is above the limit of 512 MiB for a result file")
    return content


def _parse(content: bytes) -> Any:
    try:
        return json.loads(content)
    except json.JSONDecodeError as error:
        text = error.doc.strip()
        at_the_end = len(error.doc.rstrip()) - error.pos < _LONGEST_LITERAL
        ends_early = error.msg != "Extra data" and (at_the_end or "Unterminated" in error.msg)
        if not text or (text[0] in "{[" and ends_early):
            raise Fault(
                f"the result file is cut short: it ends after {len(content):,} bytes; "
                "copy or record it again"
            ) from None
        raise Fault(f"{_NOT_OURS}: it is not JSON ({error})") from None
    except (ValueError, RecursionError):
        raise Fault(f"{_NOT_OURS}: it is not JSON") from None


def _document(content: Any) -> Document:
    import msgspec

    schema, kind = map((content if type(content) is dict else {}).get, ("schema", "kind"))
    if type(schema) is int and schema > SCHEMA:
        raise Fault(
            f"it has the newer schema {schema}, and dbthroughput {__version__} reads up to "
            f"{SCHEMA}; upgrade dbthroughput"
        )
    if type(schema) is not int or schema < 1 or type(kind) is not str:
        raise Fault(f"{_NOT_OURS}: it has no schema and kind")
    if kind not in _KINDS:
        raise Fault(f"it is the output of {kind!r}, not of {', '.join(_KINDS)}")
    try:
        document = msgspec.convert(_KINDS[kind].fields_from(content), _KINDS[kind])
        if problem := next(_impossibilities(document, "$"), None):
            raise ValueError(problem)
        return document
    except (msgspec.ValidationError, ValueError) as error:
        raise Fault(f"the result file is damaged: {error}") from None


def _impossibilities(value: Any, place: str) -> Iterator[str]:
    """Finds values that have the right type, but that no command can have written."""
    if isinstance(value, int | float):
        if not 0 <= value < _LARGEST_NUMBER or (not value and _ABOVE_ZERO.search(place)):
            yield f"`{place}` is out of range"
    elif isinstance(value, tuple):
        if not value and place.endswith(_NEVER_EMPTY):
            yield f"`{place}` is empty"
        for index, item in enumerate(value):
            yield from _impossibilities(item, f"{place}[{index}]")
    elif not isinstance(value, str | list | None | Workload):
        for name, member in members_of(value).items():
            yield from _impossibilities(member, f"{place}.{name}")
