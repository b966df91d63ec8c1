"""The formats by name, and where `--format`, `--output` and `--template` send them."""

import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from dbthroughput.document import Document
from dbthroughput.errors import UsageError
from dbthroughput.notice import warning_lines
from dbthroughput.system.atomic import write_file

FORMATS_OF_ANY_DOCUMENT = ("text", "json", "markdown", "html")
FORMATS = (*FORMATS_OF_ANY_DOCUMENT, "csv", "junit", "github-benchmark", "bencher", "template")

_FORMAT_BY_ENDING = {
    **dict.fromkeys([".txt", ".text", ".log"], "text"),
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".html", ".htm"], "html"),
    ".csv": "csv",
    ".xml": "junit",
}
# JSON under one of these names would mislead whatever opens it.
_ENDINGS_OF_OTHER_FORMATS = {".tsv", ".xlsx", ".yaml", ".yml", ".pdf", ".png", ".svg"}


class Outputs:
    def __init__(
        self,
        shown: str | None,
        files: Sequence[str],
        template: str | None,
        formats: Sequence[str] = FORMATS,
    ) -> None:
        self._files = [_parse_file(argument, formats) for argument in files]
        self.paths = [path for _, path in self._files]
        is_filed = any(name == "template" for name, _ in self._files)
        self.shown = shown or ("text" if template is None or is_filed else "template")
        if template is None:
            if is_filed or self.shown == "template":
                raise UsageError("the format template needs --template TEXT")
        elif is_filed or self.shown == "template":
            from dbthroughput.report.template import Template

            self._template = Template(template)
        else:
            raise UsageError(f"--template and --format {shown} contradict each other")

    @property
    def formats(self) -> set[str]:
        return {self.shown, *(name for name, _ in self._files)}

    def render(self, name: str, documents: Sequence[Document]) -> str:
        if name == "template":
            return self._template.render(documents)
        rendered: str = import_module(f"{__package__}.{name.replace('-', '_')}").render(documents)
        return rendered

    def write_file(self, index: int, documents: Sequence[Document]) -> None:
        name, path = self._files[index]
        content = self.render(name, documents)
        if name == "text":  # on a terminal these go to standard error
            content += "".join(warning_lines(document.warnings) for document in documents)
        write_file(path, content.encode(errors="backslashreplace"))


def _parse_file(argument: str, formats: Sequence[str]) -> tuple[str, Path]:
    """Reads `[FORMAT:]FILE`."""
    known = ", ".join(formats)
    if named := re.fullmatch(r"([a-z-]+):(.*)", argument, re.DOTALL):
        if named[1] not in formats:
            raise UsageError(
                f"--output: {named[1]!r} is not one of {known}; "
                "put ./ before a file name that has a colon"
            )
        return named[1], Path(named[2])
    ending = Path(argument).suffix.lower()
    name = _FORMAT_BY_ENDING.get(ending, "json")
    if ending in _ENDINGS_OF_OTHER_FORMATS or name not in formats:
        raise UsageError(f"--output: there is no format for {ending} files, only {known}")
    return name, Path(argument)
