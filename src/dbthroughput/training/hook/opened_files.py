"""Notes the first files that each dataset reads. Many close too soon to see from outside."""

from __future__ import annotations

import functools
import os
import sys
from os.path import abspath
from typing import Any

from . import pytorch
from .notes import guarded, note
from .recorder import thread
from .values import is_path

_MOST_FILES = 24  # for each dataset
_NO_DATA = (".py", ".pyc", ".so", ".pth", "/METADATA")

_dataset: str | None = None  # that is being read
_left: dict[str | None, int] = {}  # by dataset


def listen(dataset: Any) -> None:
    """Puts the files that fetches open from now on down to this dataset."""
    global _dataset
    is_first, _dataset = not _left, None if dataset is None else pytorch.name_of(dataset)
    _left.setdefault(_dataset, _MOST_FILES)
    if is_first:
        sys.addaudithook(_on_audit)
        if files := sys.modules.get("h5py._hl.files"):
            _observe_h5py(files)


def _note(path: Any, mode: object, flags: int) -> None:
    is_loading = thread.is_worker or thread.fetching
    if not (is_loading and _left[_dataset] and is_path(path)):
        return
    name = abspath(os.fsdecode(path))
    if not (flags & os.O_ACCMODE or name.endswith(_NO_DATA) or name.startswith("/proc/")):
        _left[_dataset] -= 1
        note("Opened", may_repeat=True, path=name, dataset=_dataset)


def _on_audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        guarded(_note, *arguments)


def _observe_h5py(files: Any) -> None:
    """Notes the files that h5py opens in C, which raises no audit event."""

    @functools.wraps(make := files.make_fid)
    def make_fid(name: Any, mode: Any, *arguments: Any, **keywords: Any) -> Any:
        guarded(_note, name, mode, os.O_RDONLY if mode == "r" else os.O_RDWR)
        return make(name, mode, *arguments, **keywords)

    files.make_fid = make_fid
