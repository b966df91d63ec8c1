"""What the machine can do with no database in the way: a raw read, and a memory copy."""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from itertools import cycle, groupby
from operator import itemgetter
from pathlib import Path

from dbthroughput.backends.faults import errors_about
from dbthroughput.datasets.jobs import Source, run_job
from dbthroughput.measure.plan import Plan
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel, Message

_PIECE_BYTES = 1 << 20
_COPIED_AT_ONCE = 1 << 17
_MOST_FILES = 20_000
_LARGEST_COPY_BYTES = 256 << 20  # beyond any CPU's cache


@dataclass(frozen=True)
class Surroundings:
    """Rates are in bytes a second, for one thread."""

    raw_read: float | None
    memory_copy: float
    scatter: float | None


def measure_surroundings(
    plan: Plan, seconds: float, from_memory: bool, waiting: Callable[[], None]
) -> Surroundings:
    source = Source(plan.workload.path, plan.backend, plan.backend_options, ())
    request = {
        "source": asdict(source),
        "seconds": seconds,
        "evict": plan.workload.cache == "cold",
        "from_memory": from_memory,
    }
    replies = run_job(probe, request, source, waiting=waiting)
    return Surroundings(**replies["found"])


def probe(request: Message, channel: Channel) -> None:
    source, seconds = Source.from_message(request["source"]), request["seconds"]
    with source.open(channel) as database, database._explaining_errors():
        scatter, files = database._describe().scatter, database.data_files(database.path)
    with errors_about(Path(source.path)):
        pieces = [
            (file, *piece) for file in files[:_MOST_FILES] for piece in page_cache.chunks_of(file)
        ]
        if request["evict"]:
            page_cache.evict(files)
        if request["from_memory"]:
            raw_read = _read_rate(cycle(pieces), seconds * 2 / 3)
        else:
            # From the middle on: the runs so far have cached the start.
            middle = 0 if request["evict"] else len(pieces) // 2
            raw_read = _read_rate(iter(pieces[middle:]), seconds * 2 / 3)
    size = sum(size for _, _, size in pieces)
    found = Surroundings(raw_read, _copy_rate(size, seconds / 3), scatter)
    channel.send({"found": asdict(found)})


def _read_rate(pieces: Iterator[tuple[Path, int, int]], seconds: float) -> float | None:
    buffer, done = _buffer(_PIECE_BYTES), 0
    start = time.perf_counter()
    for file, own in groupby(pieces, key=itemgetter(0)):
        with file.open("rb", buffering=0) as stream:
            for _, first, size in own:
                for offset in range(first, first + size, _PIECE_BYTES):
                    done += os.preadv(stream.fileno(), [buffer], offset)
                    if (elapsed := time.perf_counter() - start) > seconds:
                        return done / elapsed
    return done / (time.perf_counter() - start) if done else None


def _copy_rate(size: int, seconds: float) -> float:
    """From as much memory as the database takes, into one reused buffer, as a reader copies."""
    piece, buffer = _COPIED_AT_ONCE, _buffer(_COPIED_AT_ONCE)
    source = memoryview(mmap.mmap(-1, max(1, min(size, _LARGEST_COPY_BYTES) // piece) * piece))
    for offset in range(0, len(source), piece):  # untouched pages would all be one page of zeros
        source[offset : offset + piece] = buffer
    done, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        offset = done % len(source)
        buffer[:] = source[offset : offset + piece]
        done += piece
    return done / elapsed


def _buffer(size: int) -> memoryview:
    """Half a page off its source: at nearly the same offset, a copy can be many times slower."""
    return memoryview(mmap.mmap(-1, size + mmap.PAGESIZE // 2))[mmap.PAGESIZE // 2 :]
