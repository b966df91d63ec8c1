"""Applies an edit to the running code, for one trial. The user's files stay as they are."""

from __future__ import annotations

import ast
import gc
import importlib
import os
import sys
import zlib
from contextlib import ExitStack
from types import CodeType, FunctionType
from typing import Any, Iterator

from . import pytorch
from .notes import Refusal
from .stacks import HELPERS

_HOME = os.getpid()


class Applied:
    """`edit` is an `Edit` as JSON. Closing `undo` takes it back."""

    is_exact = True  # it reads the user's own samples

    def __init__(self, edit: dict[str, Any], folder: str, undo: ExitStack) -> None:
        self._arguments = edit["arguments"]
        self._helpers = _imported(edit["helpers"], folder, undo)
        for rewrite in edit["rewrites"]:
            _swap(rewrite, self._helpers, undo)
        if edit["rechunked"]:
            from .rechunk import redirect

            self.is_exact = redirect(undo, folder, edit["rechunked"])

    def changed(self, loader: Any) -> Any:
        """Returns a copy with other arguments."""
        for name, template in self._arguments:
            value = eval(
                template.replace("{}", "old"), {**self._helpers, "old": getattr(loader, name)}
            )
            if pytorch.is_data_loader(loader):
                loader = pytorch.with_settings(loader, {name: value})
            else:
                loader = type(loader)(value)
        return loader


def apply_in_a_worker(edit: dict[str, Any], folder: str, parent: int) -> None:
    """One that was forked has it already."""
    if parent != _HOME:
        Applied(edit, folder, ExitStack())


def _imported(source: str, folder: str, undo: ExitStack) -> dict[str, Any]:
    """From a real module, so that what it defines can be pickled."""
    name = f"{HELPERS}{zlib.crc32(source.encode())}"
    if not os.path.exists(path := os.path.join(folder, f"{name}.py")):
        with open(path, "w", encoding="utf-8") as file:
            file.write(source)
    if folder not in sys.path:
        sys.path.append(folder)
    importlib.invalidate_caches()
    helpers = {x: y for x, y in vars(importlib.import_module(name)).items() if x[:2] != "__"}
    undo.callback(sys.modules.pop, name, None)
    for each in helpers.values():  # LMDB would not open a file that the trial still holds
        undo.callback(getattr(each, "cache_clear", lambda: None))
    return helpers


def _swap(rewrite: dict[str, Any], helpers: dict[str, Any], undo: ExitStack) -> None:
    """The new code keeps the old numbers of its lines, so that a survey of it names those."""
    file, origins, tree = rewrite["file"], rewrite["origins"], ast.parse(rewrite["text"])
    for node in ast.walk(tree):
        if hasattr(node, "lineno"):
            first, last = (origins[vars(node)[x] - 1] for x in ("lineno", "end_lineno"))
            vars(node).update(lineno=first, end_lineno=last, col_offset=0, end_col_offset=0)
    whole = compile(tree, file, "exec", dont_inherit=True)
    codes = {(x.co_name, x.co_firstlineno): x for x in _codes_in(whole)}
    wanted, swapped = set(map(tuple, rewrite["functions"])), set()
    for function in [each for each in gc.get_objects() if type(each) is FunctionType]:
        old = function.__code__
        key = old.co_name, old.co_firstlineno
        if key in wanted and os.path.abspath(old.co_filename) == file:
            function.__code__ = codes[key]
            undo.callback(setattr, function, "__code__", old)
            swapped.add(key)
            for name in helpers.keys() - function.__globals__.keys():
                function.__globals__[name] = helpers[name]
                undo.callback(function.__globals__.pop, name)
    if not swapped:
        raise Refusal(f"the code that runs is not that of {file}")


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _codes_in(each)
