"""A fix is written once. From it come both the lines to paste and the edit that a trial runs."""

import ast
import difflib
import os
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from dbthroughput.analysis.source import Place, Replacement, Source, source_of

_POSITIONS = ("dataset", "batch_size", "shuffle", "sampler", "batch_sampler", "num_workers")
_DEFAULTS = {"collate_fn": "torch.utils.data.default_collate"}
_IMPORT = r"(?m)^import .*"
CALL = "call"  # the argument that stands for the function of --fetch


class Fix(NamedTuple):
    sentence: str
    replacements: tuple[Replacement, ...] = ()
    # Of the DataLoader: each name, and its new value, in which {} is the old one.
    arguments: tuple[tuple[str, str], ...] = ()
    helpers: tuple[str, ...] = ()  # the code that those two need
    rechunked: tuple[dict[str, Any], ...] = ()  # the arrays that a trial reads from a copy
    lines: tuple[str, ...] = ()  # to show, where no edit to the script does it
    # Whether it is tried, and whether it is then still a fix if the batches come out otherwise.
    trial: Literal["none", "same batches", "any batches"] = "none"
    tuning: str | None = None  # the cause whose changes try it, with several values

    def on_top_of(self, base: "Fix") -> "Fix | None":
        """Returns None if they change the same code."""
        for own in self.replacements:
            others = (x for x in base.replacements if x.file == own.file)
            if any(own.start < x.end and x.start < own.end for x in others):
                return None
        arguments = dict(base.arguments)
        for name, template in self.arguments:
            arguments[name] = template.replace("{}", arguments.get(name, "{}"))
        return self._replace(
            replacements=base.replacements + self.replacements,
            arguments=tuple(arguments.items()),
            helpers=tuple(dict.fromkeys(base.helpers + self.helpers)),
            rechunked=base.rechunked + self.rechunked,
        )


def edit_of(fix: Fix) -> dict[str, Any] | None:
    """Returns what the hook applies."""
    rewrites = []
    for source, own in _by_source(fix.replacements):
        text = _replaced(source, own)
        functions = [x for each in own for x in source.functions_around(source.line_of(each))]
        origins = _origins(source.text, text)
        rewrites.append(
            {"file": source.file, "text": text, "functions": functions, "origins": origins}
        )
    if not (rewrites or fix.arguments or fix.rechunked):
        return None
    return {
        "rewrites": rewrites,
        "arguments": fix.arguments,
        "helpers": _joined(fix.helpers),
        "rechunked": fix.rechunked,
    }


class Paste(NamedTuple):
    lines: tuple[str, ...]
    patch: str | None  # the same as a unified diff, if all of it has its place


def paste_of(fix: Fix, loader: Place, base: Fix | None = None) -> Paste:
    """A fix that was found with `base` in place comes together with that."""
    fix = (base and (fix.replacements or fix.arguments) and fix.on_top_of(base)) or fix
    placed = list(_argument_replacements(fix, loader)) if fix.arguments else []
    loose: list[str] = []
    if fix.arguments and not placed:
        given = (f"{x}={y.replace('{}', _DEFAULTS.get(x, x))}" for x, y in fix.arguments)
        loose = ["# Where the DataLoader is made:", f"DataLoader(..., {', '.join(given)})"]
    lines: list[str] = []
    patch: list[str] = []
    helpers = _joined(fix.helpers)
    for source, own in _by_source([*fix.replacements, *placed]):
        if helpers:
            first = source.at(min(map(source.line_of, own)), ast.stmt)[-1]
            own.insert(0, source.above(first, *helpers.splitlines(), "", ""))
        old, new = source.text.splitlines(), _replaced(source, own).splitlines()
        name = shown_path(source.file)
        lines += _hunks(name, old, new)
        patch += difflib.unified_diff(old, new, name, name, n=0, lineterm="")
    if loose and not lines:
        loose = [*helpers.splitlines(), *[""] * bool(helpers), *loose]
    whole = "\n".join(patch) + "\n" if patch and not (loose or fix.lines) else None
    text = "\n".join([*lines, *loose, *fix.lines])
    return Paste(tuple(text.rstrip().splitlines()), whole)


def shown_path(file: str) -> str:
    relative = os.path.relpath(file) if file else file
    return file if relative.startswith("..") else relative


def _joined(helpers: Iterable[str]) -> str:
    """The imports of them all come first."""
    texts = [textwrap.dedent(each).strip() for each in helpers]
    imports = sorted({line for text in texts for line in re.findall(_IMPORT, text)})
    parts = ["\n".join(imports), *(re.sub(_IMPORT, "", text).strip() for text in texts)]
    return "\n\n\n".join(filter(None, parts))


def _argument_replacements(fix: Fix, loader: Place) -> Iterator[Replacement]:
    source = source_of(loader.file)
    if (template := dict(fix.arguments).get(CALL)) is not None:
        if function := source.function_at(loader.line):
            yield source.above(function, f"@{template.removesuffix('({})')}")
        return
    call = source.loader_at(loader.line)
    if not call or any(isinstance(each, ast.Starred) for each in call.args):
        return
    given = dict(zip(_POSITIONS, call.args, strict=False)) | {x.arg: x.value for x in call.keywords}
    if None in given and not all(name in given for name, _ in fix.arguments):
        return  # it may be among the **options
    for name, template in fix.arguments:
        if old := given.get(name):
            is_atom = isinstance(old, ast.Name | ast.Attribute | ast.Call | ast.Subscript)
            text = source.text_of(old)
            text = text if is_atom or not template.startswith("{}") else f"({text})"
            yield source.replacing(old, template.replace("{}", text))
        else:
            last = (call.keywords or call.args)[-1]
            yield source.after(
                last, f", {name}={template.replace('{}', _DEFAULTS.get(name, 'None'))}"
            )


def _by_source(replacements: Iterable[Replacement]) -> list[tuple[Source, list[Replacement]]]:
    by_file = defaultdict(list)
    for each in replacements:
        by_file[each.file].append(each)
    return [(source_of(file), own) for file, own in by_file.items()]


def _replaced(source: Source, replacements: Sequence[Replacement]) -> str:
    old, parts, done = source.text.encode(), [], 0
    for each in sorted(replacements, key=lambda x: (x.start, x.end)):
        parts += [old[done : each.start], each.text.encode()]
        done = each.end
    return b"".join([*parts, old[done:]]).decode()


def _differences(
    old: Sequence[str], new: Sequence[str]
) -> Sequence[tuple[str, int, int, int, int]]:
    return difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()


def _origins(old: str, new: str) -> list[int]:
    """Returns the old number of each new line. An added one counts as the line that follows."""
    found: list[int] = []
    for _, start, end, new_start, new_end in _differences(old.split("\n"), new.split("\n")):
        found += (max(start, min(start + x, end - 1)) + 1 for x in range(new_end - new_start))
    return found


def _hunks(name: str, old: Sequence[str], new: Sequence[str]) -> Iterator[str]:
    for kind, start, end, new_start, new_end in _differences(old, new):
        place = f"line {end}" if end == start + 1 else f"lines {start + 1} to {end}"
        if kind == "insert":
            yield f"# {name}, above line {start + 1}:"
        elif kind != "equal":
            yield (
                f"# {name}, in place of {place}:"
                if kind == "replace"
                else f"# {name}: delete {place}."
            )
        if kind != "equal":
            yield from "\n".join(new[new_start:new_end]).strip("\n").splitlines()
            yield ""
