"""Loads a user's functions, and reports their failures with the user's own traceback."""

import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from dbthroughput.errors import Error, UsageError

_OUR_FOLDER = str(Path(__file__).parents[2])


def load_function(
    flag: str, reference: str, installed_first: bool
) -> tuple[Callable[..., Any], str]:
    """Loads `MODULE:FUNCTION` or `FILE.py:FUNCTION`, and also returns the module's file.

    Modules are found as `python -m` finds them. With `installed_first`, the environment's own
    come before the current folder and PYTHONPATH, which all environments share.
    """
    source, _, name = reference.rpartition(":")
    if source.endswith(".py") and not Path(source).is_file():
        raise UsageError(f"{flag}: there is no file {source}")
    try:
        module = _load_module(source, installed_first)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(f"{flag}: there is no module {source}") from None
        raise with_traceback(Error, f"{flag}: importing {source} failed", error) from None
    function: object = module
    for part in name.split("."):
        function = getattr(function, part, None)
    if not callable(function):
        raise UsageError(f"{flag}: {source} has no function {name}")
    return function, getattr(module, "__file__", None) or source


def with_traceback(make: Callable[[str], Error], context: str, failure: BaseException) -> Error:
    report = traceback.TracebackException.from_exception(failure)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((f"{_OUR_FOLDER}/", "<frozen", importlib.__path__[0]))
    ]
    place = "".join(f" ({frame.filename}, line {frame.lineno})" for frame in report.stack[-1:])
    error = make(f"{context} with {type(failure).__name__}: {failure}{place}")
    vars(error)["__notes__"] = ["".join(report.format()).rstrip()]  # add_note needs Python 3.11
    return error


@cache
def _load_module(source: str, installed_first: bool) -> ModuleType:
    sys.dont_write_bytecode = True  # it may lie inside a database of plain files
    is_file, file = source.endswith(".py"), Path(source).absolute()
    folder = str(file.parent if is_file else Path.cwd())
    if installed_first:
        variable = os.environ.get("PYTHONPATH")
        shared = {Path(each).resolve() for each in variable.split(":")} if variable else set()
        sys.path.sort(key=lambda each: Path(each).resolve() in shared)
        sys.path.append(folder)
    else:
        sys.path.insert(0, folder)
    if not is_file:
        return importlib.import_module(source)
    name = f"user_{file.stem}" if file.stem in sys.modules else file.stem
    specification = importlib.util.spec_from_file_location(name, file)
    assert specification
    assert specification.loader
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module
