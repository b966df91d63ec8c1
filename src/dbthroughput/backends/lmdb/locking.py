"""Whether to read under a reader's lock, which writes to the lock file."""

import os
from pathlib import Path

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.layout import Layout
from dbthroughput.notice import Notice


def decide_locking(choice: str, layout: Layout, in_use: bool) -> tuple[bool, Notice | None]:
    """Returns whether to lock, and a warning if another process has the database open."""
    needed, may_lock = _needed_for_locking(layout), _may_lock(layout)
    if choice == "on" and not may_lock:
        raise Fault(f"locking needs write access to {needed}; use --lock auto")
    if not in_use:
        return choice == "on", None
    if may_lock and choice != "off":
        return True, Notice(
            "in-use",
            "Another process has this database open, so it is read under a reader's lock. "
            "While that lasts a writer cannot reuse pages and the file grows.",
            "Keep runs short.",
        )
    return False, Notice(
        "in-use",
        "Another process has this database open, and it is read without a lock. "
        "If that process writes, the run can fail or misread.",
        "Use --lock auto." if may_lock else f"Get write access to {layout.lock_file}.",
    )


def blame_writer(layout: Layout, in_use: bool, since: float) -> str | None:
    """Returns why a read that began at `since` may have failed though the file is sound."""
    was_written = layout.data_file.stat().st_mtime > since
    if not (in_use or was_written):
        return None
    remedy = "use --lock on" if _may_lock(layout) else f"get write access to {layout.lock_file}"
    return (
        f"another process {'wrote to it' if was_written else 'has it open'} while we read without "
        f"a lock, which lets a writer reuse the pages being read; stop the writer, or {remedy}"
    )


def _may_lock(layout: Layout) -> bool:
    return os.access(_needed_for_locking(layout), os.R_OK | os.W_OK)


def _needed_for_locking(layout: Layout) -> Path:
    return layout.lock_file if layout.lock_file.exists() else layout.lock_file.parent
