"""A temporary stand-in for a LevelDB folder, for the engine to write in.

Opening a LevelDB rewrites CURRENT, the MANIFEST and the log, and starts compactions; even a
failed open writes. So the engine gets copies of those, and links to the tables, through which
it still reads the user's storage.
"""

from contextlib import ExitStack
from pathlib import Path

from dbthroughput.backends.leveldb.folder import Contents, list_contents
from dbthroughput.backends.support.shadowing import CopiedLog, copy_log, link_tables

# LevelDB's maximum. Replaying a log then makes one table, not one for every 4 MB.
WRITE_BUFFER_BYTES = 1 << 30

_LOG_BYTES_THAT_FIT_THE_BUFFER = 64 << 20  # tiny records grow many times over in memory
_BLOCKED_NAMES = 8


def fill_shadow(
    folder: Path, in_use: bool, shadow: Path, name: str, manifest: bytes, resources: ExitStack
) -> tuple[Contents, list[CopiedLog]]:
    contents = list_contents(folder, name, manifest)
    # Only live tables: the engine could reuse an orphan's number and write through the link.
    link_tables(shadow, contents.tables.values(), in_use, resources)

    logs = [copy_log(log, shadow) for log in contents.logs.values()]
    replay_tables = sum(-(-log.size // _LOG_BYTES_THAT_FIT_THE_BUFFER) for log in logs)

    next_number = 1 + max(contents.manifest.next_file_number, 0, *contents.tables, *contents.logs)
    (shadow / name).write_bytes(contents.manifest.with_next_file_number(next_number))

    # Compaction would move the data to the temporary disk, and has no switch. Files are numbered
    # in order: the new MANIFEST, the replayed tables, the new log, then compaction's output.
    # Folders under those last names fail the first compaction, and LevelDB tries no other.
    first_blocked = next_number + replay_tables + 1
    for number in range(first_blocked, first_blocked + _BLOCKED_NAMES):
        (shadow / f"{number:06}.ldb").mkdir()
    return contents, logs
