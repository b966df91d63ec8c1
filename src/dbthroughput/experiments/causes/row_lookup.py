"""Each sample is looked up in a pandas frame, which builds a Series for it.

It is tried with the columns taken as arrays, once.
"""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.source import Source, source_of
from dbthroughput.analysis.symptoms import Finding, Symptoms

_LOOKING_UP = r"^pandas\.core\.(indexing|series|frame)\.[\w.]*__getitem__$"
_SENTENCE = "Take the columns as arrays once, and index those."
_BY_HAND = (
    "# In __init__:",
    "self.values = frame[columns].to_numpy()",
    "# In __getitem__, in place of frame.iloc[i]:",
    "row = self.values[i]",
)


class _Lookup(NamedTuple):
    node: ast.expr  # to be replaced
    array: str  # the same for all rows
    position: str
    is_scalar: bool


def find(symptoms: Symptoms) -> Finding | None:
    if not (looking := symptoms.under(_LOOKING_UP)):
        return None
    file, line = symptoms.place_of(looking)
    source = source_of(file)
    function = source.function_at(line)
    fix = (function and _fix(source, function)) or Fix(_SENTENCE, lines=_BY_HAND)
    spans = symptoms.under(r"^pandas\.core\.")
    return symptoms.finding("looks up each sample in a pandas frame", spans, fix)


def _fix(source: Source, function: ast.FunctionDef) -> Fix | None:
    """Returns None unless each use of a row can be rewritten."""
    lookups, edits = [], []
    for row, frame, position, columns in _rows(function):
        uses: list[ast.expr] = [row]
        match source.parent(row):
            case ast.Assign(targets=[ast.Name(id=name)]) as statement if not columns:
                names = (x for x in ast.walk(function) if isinstance(x, ast.Name) and x.id == name)
                uses = [each for each in names if each is not statement.targets[0]]
                edits.append(source.removing(statement))
        lookups += [_lookup(source, use, frame, position, columns) for use in uses]
    found = [each for each in lookups if each and _is_the_same_for_all(each.array, function)]
    if not found or len(found) < len(lookups) or function.args.args[0].arg != "self":
        return None
    arrays = list(dict.fromkeys(each.array for each in found))
    for each in found:
        text = f"self._columns[{arrays.index(each.array)}][{each.position}]"
        edits.append(source.replacing(each.node, text if each.is_scalar else f"{text}.copy()"))
    first = function.body[ast.get_docstring(function) is not None]
    lines = 'if not hasattr(self, "_columns"):', f"    self._columns = [{', '.join(arrays)}]"
    return Fix(_SENTENCE, (source.above(first, *lines), *edits), trial="any batches")


def _rows(function: ast.FunctionDef) -> Iterator[tuple[ast.expr, str, str, ast.expr | None]]:
    """Yields each selection of a row: its frame, its position, and its columns if it has any."""
    for node in ast.walk(function):
        match node:
            case ast.Subscript(ast.Attribute(owner, "iloc" | "iat" | "loc" | "at" as by), index):
                frame, columns = ast.unparse(owner), None
                if isinstance(index, ast.Tuple) and len(index.elts) == 2:
                    index, columns = index.elts
                    indexer = "iloc" if by.startswith("i") else "loc"
                    frame += f".{indexer}[:, {ast.unparse(columns)}]"
                elif isinstance(owner, ast.Subscript):  # as in frame["x"].iloc[i]
                    columns = owner.slice
                position = ast.unparse(index)
                if not by.startswith("i"):
                    position = f"{ast.unparse(owner)}.index.get_loc({position})"
                yield node, frame, position, columns


def _lookup(
    source: Source, node: ast.expr, frame: str, position: str, columns: ast.expr | None
) -> _Lookup | None:
    """Follows a row to where it has become an array, or a single value."""
    match source.parent(node):
        case ast.Subscript(row, key) as outer if row is node and columns is None:
            return _lookup(source, outer, f"{frame}[{ast.unparse(key)}]", position, key)
        case _ if isinstance(columns, ast.Constant):
            return _Lookup(node, f"{frame}.to_numpy()", position, True)
        case ast.Attribute(attr="values") as outer:
            return _Lookup(outer, f"{frame}.to_numpy()", position, False)
        case ast.Attribute(attr="to_numpy") as outer if isinstance(
            call := source.parent(outer), ast.Call
        ):
            return _Lookup(
                call, f"{frame}.to_numpy({', '.join(source.arguments_of(call))})", position, False
            )
        case ast.Attribute(attr=name) as outer if columns is None and not isinstance(
            source.parent(outer), ast.Call
        ):
            return _Lookup(outer, f"{frame}[{name!r}].to_numpy()", position, True)
    return (
        _Lookup(node, f"{frame}.to_numpy()", position, True)
        if isinstance(columns, ast.Attribute)
        else None
    )


def _is_the_same_for_all(array: str, function: ast.FunctionDef) -> bool:
    stored = (
        x for x in ast.walk(function) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
    )
    local = {each.id for each in stored} | {each.arg for each in function.args.args[1:]}
    return not any(isinstance(x, ast.Name) and x.id in local for x in ast.walk(ast.parse(array)))
