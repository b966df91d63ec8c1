"""The formats by name, and where `--format`, `--output` and `--template` send them."""

import json
import pkgutil
import re
from collections.abc import Sequence
from pathlib import Path

from dbthroughput.document import Document
from dbthroughput.errors import UsageError
from dbthroughput.notices import warning_lines
from dbthroughput.system.atomic import write_file

_RENDERERS = {  # each is imported only when it is used
    "text": "text:render",
    "json": "outputs:as_json",
    "markdown": "markdown:render",
    "html": "html:render",
    "csv": "rows:as_csv",
    "junit": "junit:render",
    "github-benchmark": "trackers:github_benchmark",
    "bencher": "trackers:bencher",
}
FORMATS = (*_RENDERERS, "template")
FORMATS_OF_ANY_DOCUMENT = FORMATS[:4]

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
            from dbthroughput.report.rows import Template

            self._template = Template(template)
        else:
            raise UsageError(f"--template and --format {shown} contradict each other")

    @property
    def formats(self) -> set[str]:
        return {self.shown, *(name for name, _ in self._files)}

    def render(self, name: str, documents: Sequence[Document]) -> str:
        if name == "template":
            return self._template.render(documents)
        rendered: str = pkgutil.resolve_name(f"{__package__}.{_RENDERERS[name]}")(documents)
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


def as_json(documents: Sequence[Document]) -> str:
    contents = [document.to_dict() for document in documents]
    content = contents[0] if len(contents) == 1 else contents
    return json.dumps(content, indent=2, allow_nan=False) + "\n"
