"""The user's source files, which tell what a line calls, and how an edit to it must be spelt."""

import ast
import tokenize
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

Node = TypeVar("Node", bound=ast.AST)
Function = ast.FunctionDef | ast.AsyncFunctionDef


class Place(NamedTuple):
    file: str
    line: int


class Replacement(NamedTuple):
    file: str
    start: int  # in the bytes of its text as UTF-8, as `ast` counts
    end: int
    text: str


class Source:
    """A file that cannot be read or parsed is an empty one, in which nothing is found."""

    def __init__(self, file: str) -> None:
        self.file = file
        try:
            with tokenize.open(file) as stream:
                self.text = stream.read()
            self.tree = ast.parse(self.text)
        except (OSError, SyntaxError, ValueError):
            self.text, self.tree = "", ast.parse("")
        self._found: dict[tuple[int, type], list[Any]] = {}
        self._bytes = self.text.encode()
        self._starts = [0, *accumulate(map(len, self._bytes.splitlines(keepends=True)))]
        self._parents = {y: x for x in ast.walk(self.tree) for y in ast.iter_child_nodes(x)}

    def at(self, line: int, kind: type[Node]) -> list[Node]:
        """Returns those that reach over the line, the innermost first."""
        if (line, kind) not in self._found:
            nodes = (x for x in reversed(self._parents) if isinstance(x, kind))
            self._found[line, kind] = [
                x for x in nodes if _first_line(x) <= line <= vars(x)["end_lineno"]
            ]
        return self._found[line, kind]

    def function_at(self, line: int) -> ast.FunctionDef | None:
        return next(iter(self.at(line, ast.FunctionDef)), None)

    def calls_at(self, line: int, names: Mapping[str, str]) -> dict[ast.Call, str]:
        """`names` says what the file's globals stand for. A method keeps the name of its object."""
        found = {}
        for call in self.at(line, ast.Call):
            first, dot, rest = ast.unparse(call.func).partition(".")
            found[call] = names.get(first, first) + dot + rest
        return found

    def loader_at(self, line: int) -> ast.Call | None:
        calls = self.at(line, ast.Call)
        return next((x for x in calls if ast.unparse(x.func).endswith("DataLoader")), None)

    def parent(self, node: ast.AST) -> ast.AST | None:
        return self._parents.get(node)

    def statement_of(self, node: ast.AST) -> ast.stmt:
        while not isinstance(node, ast.stmt):
            node = self._parents[node]
        return node

    def definition(self, name: str) -> ast.ClassDef | ast.FunctionDef | None:
        kinds = (x for x in self._parents if isinstance(x, ast.ClassDef | ast.FunctionDef))
        return next((each for each in kinds if each.name == name), None)

    def assignment(self, owner: str, attribute: str) -> ast.Assign | None:
        """Returns the first that gives an instance's attribute more than a placeholder."""
        for node in ast.walk(self.definition(owner) or ast.Pass()):
            if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Constant):
                targets = (x for target in node.targets for x in ast.walk(target))
                if f"self.{attribute}" in map(ast.unparse, targets):
                    return node
        return None

    def text_of(self, node: ast.AST) -> str:
        start, end = self._span(node)
        return self._bytes[start:end].decode()

    def arguments_of(self, call: ast.Call) -> list[str]:
        return [self.text_of(each) for each in (*call.args, *call.keywords)]

    def indent_of(self, statement: ast.stmt) -> str:
        line = self._bytes[self._starts[statement.lineno - 1] :][: statement.col_offset].decode()
        return line[: len(line) - len(line.lstrip())]

    def replacing(self, node: ast.AST, text: str) -> Replacement:
        return Replacement(self.file, *self._span(node), text)

    def before(self, node: ast.AST, text: str) -> Replacement:
        start = self._span(node)[0]
        return Replacement(self.file, start, start, text)

    def after_part(self, part: ast.AST, whole: ast.AST, text: str) -> Replacement:
        """Replaces the rest of `whole`."""
        return Replacement(self.file, self._span(part)[1], self._span(whole)[1], text)

    def after(self, node: ast.AST, text: str) -> Replacement:
        end = self._span(node)[1]
        return Replacement(self.file, end, end, text)

    def above(self, statement: ast.stmt, *lines: str) -> Replacement:
        start, indent = self._starts[_first_line(statement) - 1], self.indent_of(statement)
        text = "".join(f"{indent}{line}".rstrip() + "\n" for line in lines)
        return Replacement(self.file, start, start, text)

    def removing(self, statement: ast.stmt) -> Replacement:
        """One that a block cannot do without, or that shares its line, becomes `pass`."""
        blocks = (x for _, x in ast.iter_fields(self._parents[statement]) if isinstance(x, list))
        start, end = self._starts[statement.lineno - 1], self._starts[statement.end_lineno or 0]
        is_alone = self._bytes[start:end].decode().strip() == self.text_of(statement)
        if [statement] in blocks or not is_alone:
            return self.replacing(statement, "pass")
        return Replacement(self.file, start, end, "")

    def line_of(self, replacement: Replacement) -> int:
        return self._bytes.count(b"\n", 0, replacement.start) + 1

    def functions_around(self, line: int) -> Iterator[tuple[str, int]]:
        """Yields their names and first lines, as their code objects have them."""
        yield from ((x.name, _first_line(x)) for x in self.at(line, ast.FunctionDef))
        yield from (("<lambda>", x.lineno) for x in self.at(line, ast.Lambda))

    def _span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        start = self._starts[at["lineno"] - 1] + at["col_offset"]
        return start, self._starts[at["end_lineno"] - 1] + at["end_col_offset"]


def _first_line(node: ast.AST) -> int:
    return min(int(vars(each)["lineno"]) for each in [node, *getattr(node, "decorator_list", ())])


source_of = cache(Source)
"""Each file is read once, so that an edit to it during a long job does not shift the lines."""
