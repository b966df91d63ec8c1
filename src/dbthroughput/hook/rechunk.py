"""Tries smaller chunks on a copy of an HDF5 or Zarr array. The user's own file is only read."""

from __future__ import annotations

import functools
import operator
import os
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from typing import Any

_MOST_BYTES, _MOST_SECONDS = 256 << 20, 4


def place_of(array: Any) -> tuple[str, str, str]:
    """Returns its library, its file or store, and its name in that."""
    if type(array).__module__.startswith("h5py."):
        return "h5py", os.path.abspath(array.file.filename), array.name
    store = getattr(array.store, "root", None) or getattr(array.store, "path", "")
    return "zarr", os.path.abspath(store), array.path


def redirect(undo: ExitStack, folder: str, arrays: list[dict[str, Any]]) -> bool:
    """Has their reads go to the copies. Returns whether those are whole.

    A copy of the first rows stands for them all, since any row takes as long to read.
    """
    copies, are_whole = {}, True
    for index, each in enumerate(arrays):
        library, copy = each["library"], os.path.join(folder, f"rechunked-{index}")
        if not os.path.exists(f"{copy}.rows"):
            rows = _write(_open(library, each["path"], each["name"]), copy, each, len(arrays))
            with open(f"{copy}.rows", "w") as file:
                file.write(str(rows))
        with open(f"{copy}.rows") as file:
            rows = int(file.read())
        copies[library, each["path"], each["name"]] = copy, rows
        are_whole = are_whole and rows == each["shape"][0]
    for library in {each["library"] for each in arrays}:
        owner = getattr(import_module(library), "Dataset" if library == "h5py" else "Array")
        undo.callback(setattr, owner, "__getitem__", owner.__getitem__)
        owner.__getitem__ = _redirected(owner.__getitem__, copies)
    return are_whole


def _redirected(read: Any, copies: dict[tuple[str, str, str], tuple[str, int]]) -> Any:
    @functools.lru_cache(maxsize=None)
    def opened(library: str, copy: str, pid: int) -> Any:
        return _open(library, copy, "copy")

    def __getitem__(self: Any, key: Any, *more: Any, **options: Any) -> Any:
        if not (found := copies.get(place := place_of(self))):
            return read(self, key, *more, **options)
        first, *rest = key if isinstance(key, tuple) else (key,)
        if isinstance(first, slice):
            start, stop, step = first.indices(self.shape[0])
            shift = start - start % max(1, found[1] - (stop - start) + 1)
            first = slice(start - shift, stop - shift, step)
        else:
            first = operator.index(first) % found[1]
        return read(opened(place[0], found[0], os.getpid()), (first, *rest), *more, **options)

    return __getitem__


def _open(library: str, path: str, name: str) -> Any:
    if library == "h5py":
        return import_module(library).File(path, "r")[name]
    return import_module(library).open_array(path, path=name, mode="r")


def _write(old: Any, path: str, facts: dict[str, Any], arrays: int) -> int:
    """Returns how many rows it had time and room for."""
    until, chunks = time.monotonic() + _MOST_SECONDS / arrays, tuple(facts["new_chunks"])
    rows = min(old.shape[0], max(chunks[0], _MOST_BYTES // arrays * old.shape[0] // old.nbytes))
    shape, done = (rows, *old.shape[1:]), 0
    with ExitStack() as resources:
        if facts["library"] == "h5py":
            file = resources.enter_context(sys.modules["h5py"].File(path, "w"))
            new = file.create_dataset_like("copy", old, shape=shape, chunks=chunks, maxshape=None)
        else:
            new = sys.modules["zarr"].create_array(
                path,
                name="copy",
                shape=shape,
                dtype=old.dtype,
                chunks=chunks,
                compressors=old.compressors,
                zarr_format=old.metadata.zarr_format,
                overwrite=True,
            )
        while done < rows and (not done or time.monotonic() < until):
            end = min(rows, done + old.chunks[0])
            new[done:end], done = old[done:end], end
    return int(done)
