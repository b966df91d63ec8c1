"""A temporary stand-in for a LevelDB folder, for the engine to write in.

Opening a LevelDB rewrites CURRENT, the MANIFEST and the log, and starts compactions; even a
failed open writes. So the engine gets copies of those, and links to the tables, through which
it still reads the user's storage.
"""

import os
import resource
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.leveldb.folder import Contents, list_contents, read_manifest
from dbthroughput.backends.leveldb.log_format import BLOCK_SIZE, read_records

# LevelDB's maximum. Replaying a log then makes one table, not one for every 4 MB.
WRITE_BUFFER_BYTES = 1 << 30

_LOG_BYTES_THAT_FIT_THE_BUFFER = 64 << 20  # tiny records grow many times over in memory
_BLOCKED_NAMES = 8
_ATTEMPTS = 50


def make_shadow(folder: Path, in_use: bool, resources: ExitStack) -> tuple[Path, Contents]:
    """Shadow `folder` as it was at one moment, even while its owner writes."""
    for _ in range(_ATTEMPTS):
        manifest = read_manifest(folder)
        with ExitStack() as attempt:
            try:
                contents = list_contents(folder, *manifest)
                shadow = _build(contents, in_use, attempt)
            except (Fault, FileNotFoundError):
                if read_manifest(folder) == manifest:
                    raise
                continue
            if read_manifest(folder) == manifest:
                resources.push(attempt.pop_all())
                return shadow, contents
    raise Fault("its owner writes too fast for a consistent view; pause the writer")


def _build(contents: Contents, in_use: bool, resources: ExitStack) -> Path:
    shadow = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="leveldb-shadow-")))
    pin = in_use and len(contents.tables) < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4
    # Only live tables: the engine could reuse an orphan's number and write through the link.
    for table in contents.tables.values():
        (shadow / table.name).symlink_to(_pin(table, resources) if pin else table.absolute())

    replay_tables = 0
    for log in contents.logs.values():
        copy = shutil.copyfile(log, shadow / log.name)
        size = copy.stat().st_size
        # LevelDB skips a zeroed stretch, and notices only if a record ran into or out of it.
        if size <= 2 * BLOCK_SIZE:
            list(read_records(copy.read_bytes(), f"the log {log.name}"))
        replay_tables += -(-size // _LOG_BYTES_THAT_FIT_THE_BUFFER)

    next_number = 1 + max(contents.manifest.next_file_number, 0, *contents.tables, *contents.logs)
    manifest = contents.manifest.with_next_file_number(next_number)
    (shadow / contents.manifest_name).write_bytes(manifest)
    (shadow / "CURRENT").write_text(f"{contents.manifest_name}\n")

    # Compaction would move the data to the temporary disk, and has no switch. Files are numbered
    # in order: the new MANIFEST, the replayed tables, the new log, then compaction's output.
    # Folders under those last names fail the first compaction, and LevelDB tries no other.
    first_blocked = next_number + replay_tables + 1
    for number in range(first_blocked, first_blocked + _BLOCKED_NAMES):
        (shadow / f"{number:06}.ldb").mkdir()
    return shadow


def _pin(table: Path, resources: ExitStack) -> Path:
    """A path to the table that outlasts its deletion by the owner's next compaction."""
    descriptor = os.open(table, os.O_RDONLY)
    resources.callback(os.close, descriptor)
    return Path(f"/proc/self/fd/{descriptor}")
