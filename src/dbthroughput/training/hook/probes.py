"""Describes what a dataset holds. It only looks."""

from __future__ import annotations

import io
import sys
from collections import deque
from collections.abc import Iterator
from os.path import abspath
from types import FunctionType, ModuleType
from typing import Any

from .objects import (
    attribute,
    attributes,
    file_of,
    is_a,
    is_array,
    is_users,
    is_users_class,
)
from .values import SCALARS, fingerprint, is_path

_MOST_HOLDINGS, _MOST_LEVELS, _FEW_ITEMS, _MOST_TRANSFORMS = 300, 6, 8, 32
_HANDLES = (
    "h5py._hl.files.File",
    "h5py._hl.group.Group",
    "h5py._hl.dataset.Dataset",
    "zipfile.ZipFile",
    "tarfile.TarFile",
    "sqlite3.Connection",
)


def type_name(item: object) -> str:
    return f"{type(item).__module__}.{type(item).__name__}"


def holdings(dataset: object) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yields the attributes of a dataset, and of those in it. It calls none of the user's code."""
    waiting: deque[tuple[Any, Any, str, str, int]] = deque([(dataset, dataset, "", "", 0)])
    for _ in range(_MOST_HOLDINGS):
        if not waiting:
            return
        item, owner, held_as, path, level = waiting.popleft()
        is_container, is_handle = type(item) in (list, tuple, dict, set), _is_handle(item)
        has_length = is_container or (is_array(item) and item.ndim)
        facts = {
            "path": path,
            "attribute": held_as,
            "type": type_name(item),
            "owner": type(owner).__name__,
            "file": abspath(file) if is_users(file := file_of(type(owner))) else "",
            "length": len(item) if has_length else None,
            "is_callable": callable(item) and not is_a(item, type),
            "is_handle": is_handle,
        }
        yield item, facts
        if level == _MOST_LEVELS or is_handle or is_array(item):
            continue
        if type(item) in (list, tuple, dict):
            pairs = item.items() if type(item) is dict else enumerate(item)
            for count, (key, part) in zip(range(_MOST_TRANSFORMS), pairs):
                if type(key) in SCALARS and (count < _FEW_ITEMS or callable(part)):
                    waiting.append((part, owner, held_as, f"{path}[{key!r}]", level + 1))
        elif not is_a(item, ModuleType, FunctionType, type):
            for name, part in list(attributes(item).items()):
                if not (name.startswith("_") and not is_users_class(type(item))):
                    waiting.append((part, item, name, f"{path}.{name}", level + 1))


def identity_of(dataset: object) -> int | None:
    """Returns a checksum that differs between ranks which each hold their own part of the data."""
    found = []
    for item, facts in holdings(dataset):
        if is_array(item) or is_path(item) or type(item) in (*SCALARS, range):
            found.append(fingerprint(item))
        elif not (callable(item) or facts["length"] is not None or _is_transparent(item)):
            return None  # such as a table, which may be of other rows
    return None if None in found else fingerprint(str(found))


def files_defining(item: object) -> set[str]:
    """Returns the installed files that define a function, or an object's class and its bases.

    PyTorch's own are left out, since they only pass samples on.
    """
    if type(item) is FunctionType:
        files = {item.__code__.co_filename}
    else:
        files = set(map(file_of, type(item).__mro__))
    return {file for file in files if "-packages/" in file and "-packages/torch/" not in file}


def _is_transparent(item: object) -> bool:
    kind = type(item)
    return is_users_class(kind) or kind.__module__.startswith(("torch.utils.", "torchvision."))


def _is_handle(item: Any) -> bool:
    """Returns whether it is open, with a position or lock that forked processes would share."""
    if type(item) in (io.BufferedReader, io.BufferedRandom, io.FileIO, io.TextIOWrapper):
        return not item.closed and item.readable() and item.seekable()
    name = type_name(item)
    if name.endswith(".Environment") and type(item) is getattr(sys.modules.get("lmdb"), "open", 0):
        try:
            return bool(item.flags()["lock"])
        except sys.modules["lmdb"].Error:  # it is closed
            return False
    if name.endswith(".NpzFile"):
        return attribute(item, "zip") is not None
    if name not in _HANDLES:
        return False
    stored = attributes(item)
    return bool(item) and not (stored.get("closed") or stored.get("fp", True) is None)


def imported_names(namespace: dict[str, Any], names: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yields what these globals stand for, such as `np` for `numpy`."""
    for name in names:
        item: Any = namespace.get(name)
        if is_a(item, ModuleType):
            yield name, str(attributes(item).get("__name__"))
        elif item is not None and item is getattr(sys.modules.get("lmdb"), "open", None):
            yield name, "lmdb.open"  # which does not know its module
        elif is_a(item, type, FunctionType, type(len)):
            yield name, f"{item.__module__}.{item.__name__}"
