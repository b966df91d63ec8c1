"""What this process has used so far, and what files use."""

import re
import resource
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def storage_use() -> tuple[int, int]:
    """Bytes fetched from storage, and major page faults."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    # The same counter as read_bytes in /proc/self/io, which not every kernel has.
    return usage.ru_inblock * 512, usage.ru_majflt


def sizes_on_disk(files: Iterable[Path]) -> tuple[int, int]:
    """Their lengths, and the room that is allocated for them."""
    length = allocated = 0
    for file in files:
        with suppress(FileNotFoundError):  # a live owner may just have removed it
            status = file.stat()
            length, allocated = length + status.st_size, allocated + status.st_blocks * 512
    return length, allocated


def private_memory() -> int:
    """Anonymous memory only: the resident size would count every mapped page of the database."""
    kibibytes = re.search(rb"RssAnon:\s*(\d+)", Path("/proc/self/status").read_bytes())
    return int(kibibytes[1]) * 1024 if kibibytes else 0
