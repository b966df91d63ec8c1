"""Hive's partitions: a folder named NAME=VALUE is a column of every row below it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from dbthroughput.backends.faults import Fault

_NULL = "__HIVE_DEFAULT_PARTITION__"
_AS_INTEGER = ":int"
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # 007 stays text


class Partition(NamedTuple):
    value: str | int | None
    is_integer: bool


def find_partitions(below_root: Sequence[Path]) -> str:
    """Returns the option that names them. A column is of integers only if all its values are."""
    are_integers: dict[str, bool] = {}
    for folder in dict.fromkeys(path.parent for path in below_root):
        for name, text in _settings_in(folder).items():
            fits = text == _NULL or bool(_INTEGER.fullmatch(text))
            are_integers[name] = are_integers.get(name, True) and fits
    return ",".join(name + _AS_INTEGER * is_integer for name, is_integer in are_integers.items())


def partitions_of(file: Path, option: str) -> dict[str, Partition]:
    settings, found = _settings_in(Path(os.path.abspath(file)).parent), {}  # noqa: PTH100
    for entry in filter(None, option.split(",")):
        name, is_integer = entry.removesuffix(_AS_INTEGER), entry.endswith(_AS_INTEGER)
        if (text := settings.get(name, _NULL)) == _NULL:
            found[unquote(name)] = Partition(None, is_integer)
        elif is_integer and not _INTEGER.fullmatch(text):
            raise Fault(f"its folder {name}={text} has no integer, as the option partitions says")
        else:
            found[unquote(name)] = Partition(int(text) if is_integer else unquote(text), is_integer)
    return found


def _settings_in(folder: Path) -> dict[str, str]:
    pieces = (name.partition("=") for name in folder.parts)
    return {name: text for name, equals, text in pieces if name and equals}
