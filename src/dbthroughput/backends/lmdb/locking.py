"""Whether to read under a reader's lock, which writes to the lock file."""

import os

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.lmdb.layout import Layout


def decide_locking(choice: str, layout: Layout, in_use: bool) -> tuple[bool, str | None]:
    """Whether to lock, and a caution if another process has the database open."""
    needed = layout.lock_file if layout.lock_file.exists() else layout.lock_file.parent
    may_lock = os.access(needed, os.R_OK | os.W_OK)
    if choice == "on" and not may_lock:
        raise Fault(f"locking needs write access to {needed}; use --lock auto")
    if not in_use:
        return choice == "on", None
    if may_lock and choice != "off":
        return True, (
            "Another process has this database open, so it is read under a reader's lock. "
            "While that lasts a writer cannot reuse pages and the file grows: keep runs short."
        )
    remedy = "use --lock auto" if may_lock else f"get write access to {layout.lock_file}"
    return False, (
        "Another process has this database open, and it is read without a lock. "
        f"If that process writes, the run can fail or misread: {remedy}."
    )
