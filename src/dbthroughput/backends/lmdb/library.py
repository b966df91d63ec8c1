"""What the installed binding can do. Only from 3.0 does it hold an engine for the 1.0 format."""

from contextlib import suppress
from typing import Any

import lmdb

from dbthroughput.backends.faults import Fault

_HAS_TWO_ENGINES = int(lmdb.__version__.partition(".")[0]) >= 3


def engine_versions() -> list[tuple[int, ...]]:
    found = {tuple(lmdb.version())}
    for major in (0, 1) if _HAS_TWO_ENGINES else ():
        with suppress(lmdb.Error):  # a build against a system library has only one
            found.add(lmdb.version(lib_version=major))
    return sorted(found)


def format_arguments(is_1_0: bool) -> dict[str, Any]:
    """Returns the arguments with which `lmdb.open` creates that format."""
    return {"lib_version": int(is_1_0)} if _HAS_TWO_ENGINES else {}


def require_format(is_1_0: bool) -> None:
    if is_1_0 and engine_versions()[-1] < (1,):
        raise Fault(
            f"it is in LMDB's 1.0 format, which needs the package lmdb 3.0 or newer; this "
            f"environment has {lmdb.__version__}"
        )
