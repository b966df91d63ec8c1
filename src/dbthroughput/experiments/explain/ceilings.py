"""What the machine can do with no database in the way: a raw read, and a memory copy."""

import mmap
import os
import time
from collections.abc import Callable, Iterator
from itertools import cycle, groupby
from operator import itemgetter
from pathlib import Path

from dbthroughput.analysis.explain.evidence import Surroundings
from dbthroughput.backends.database import inspector_of
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.open_parts import OpenParts
from dbthroughput.datasets.jobs import run_job
from dbthroughput.measure.plan import Plan
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.usage import sizes_on_disk

_PIECE_BYTES = 1 << 20
_COPIED_AT_ONCE = 1 << 17
_MOST_FILES = 20_000
_LARGEST_COPY_BYTES = 256 << 20  # beyond any CPU's cache


class Probe(Message):
    dataset: Dataset
    database: Dataset | None  # the same, unless a loader reads it
    seconds: float
    evict: bool
    from_memory: bool


class Probed(Message):
    found: Surroundings


def measure_surroundings(
    plan: Plan, seconds: float, from_memory: bool, waiting: Callable[[], None]
) -> Surroundings:
    database = plan.known_data if plan.workload.loader else plan.dataset
    request = Probe(plan.dataset, database, seconds, plan.workload.cache_policy.evicts, from_memory)
    return run_job(probe, request, Probed, plan.dataset, waiting=waiting)[0].found


def probe(request: Probe, channel: Channel) -> None:
    dataset, seconds, files = request.dataset, request.seconds, request.dataset.files()
    scatter = _scatter(request.database, channel) if request.database else None
    with errors_about(dataset.name):
        pieces = [(file, *x) for file in files[:_MOST_FILES] for x in page_cache.chunks_of(file)]
        if request.evict:
            page_cache.evict(files)
        # Unless they were evicted, the runs so far have cached the start of the files.
        uncached = iter(pieces[0 if request.evict else len(pieces) // 2 :])
        raw_read = _read_rate(cycle(pieces) if request.from_memory else uncached, seconds * 2 / 3)
    size = sum(size for _, _, size in pieces)
    channel.send(Probed(Surroundings(raw_read, _copy_rate(size, seconds / 3), scatter)))


def _scatter(dataset: Dataset, channel: Channel) -> float | None:
    largest = max(dataset.split(), key=lambda part: sizes_on_disk(part.files()))
    with OpenParts(largest, channel.warn) as opened, opened.visit(opened.parts[0]) as database:
        return inspector_of(database).scatter()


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
    """Copies from as much memory as the database takes into one buffer, as a reader does."""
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
    """It lies half a page off its source: at the same offset, a copy can be far slower."""
    return memoryview(mmap.mmap(-1, size + mmap.PAGESIZE // 2))[mmap.PAGESIZE // 2 :]
