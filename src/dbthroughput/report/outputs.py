"""The formats by name, and the files that `--output` asks for."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dbthroughput.errors import UsageError
from dbthroughput.measure.result import Result
from dbthroughput.report import json, text
from dbthroughput.system.atomic import write_file

FORMATS: dict[str, Callable[[Result], str]] = {"text": text.render, "json": json.render}

_FORMAT_BY_ENDING = {".txt": "text", ".text": "text", ".log": "text"}
# JSON under one of these names would mislead whatever opens it.
_ENDINGS_OF_OTHER_FORMATS = {".csv", ".tsv", ".md", ".markdown", ".html", ".htm", ".xml"}


@dataclass(frozen=True)
class Output:
    format: str
    path: Path

    def write(self, result: Result) -> None:
        # On a terminal these go to standard error.
        warnings = text.warning_lines(result) if self.format == "text" else ""
        write_file(self.path, (FORMATS[self.format](result) + warnings).encode())


def parse_output(argument: str) -> Output:
    """From `[FORMAT:]FILE`."""
    known = ", ".join(FORMATS)
    if named := re.fullmatch(r"([a-z-]+):(.*)", argument, re.DOTALL):
        if named[1] not in FORMATS:
            raise UsageError(
                f"--output: {named[1]!r} is not one of {known}; "
                "put ./ before a file name that has a colon"
            )
        return Output(named[1], Path(named[2]))
    path = Path(argument)
    if (ending := path.suffix.lower()) in _ENDINGS_OF_OTHER_FORMATS:
        raise UsageError(f"--output: there is no format for {ending} files, only {known}")
    return Output(_FORMAT_BY_ENDING.get(ending, "json"), path)
