"""Selects records and divides them into lanes: one for each reader, or each shared cursor."""

import mmap
import os
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.lookups import Lookups
from dbthroughput.measure.compiled.loop import UNLIMITED
from dbthroughput.measure.compiled.orders import ORDERS
from dbthroughput.measure.compiled.route import Route
from dbthroughput.measure.compiled.scan import Scan
from dbthroughput.measure.kinds import names_in
from dbthroughput.measure.workload import Workload
from dbthroughput.system.channel import Message
from dbthroughput.system.limits import memory_bytes
from dbthroughput.units import format_bytes

Sources = Sequence[RecordSource]
Progress = Callable[[int], None]

_LISTING_BATCH = 4096
_MOST_MARKS = 1024


def selection(
    sources: Sources,
    workload: Workload,
    start: tuple[int, bytes] | None = None,
    count: int = UNLIMITED,
) -> Scan:
    """All selected records, or `count` of them from the selected record `start` on."""
    prefixes = map(os.fsencode, names_in(workload.prefix or ()))
    first, stride = workload.shard or (0, 1)
    if start is not None:
        return Scan(sources, prefixes, 0, stride, count, start)
    if workload.limit is not None:
        count = len(range(first, workload.limit, stride))
    return Scan(sources, prefixes, first, stride, count)


def share_of(lane: int, lanes: int, records: int) -> range:
    """Rounded up, so that lane 0 is never the empty one."""
    return range(-(-lane * records // lanes), -(-(lane + 1) * records // lanes))


def find_ranges(sources: Sources, workload: Workload, lanes: int, progress: Progress) -> Message:
    """Where each lane's contiguous range starts. Memory does not grow with the database."""
    scan, total, spacing = selection(sources, workload), 0, 1
    marks = []  # every `spacing`th record
    while scan.pass_over(1):
        marks.append(scan.position())
        total += 1 + scan.pass_over(spacing - 1)
        if len(marks) == _MOST_MARKS:
            marks, spacing = marks[::2], spacing * 2
        progress(total)

    def stand_on(position: tuple[int, bytes]) -> Scan:
        scan = selection(sources, workload, position)
        if not (scan.pass_over(1) and scan.position() == position):
            raise Fault("seeking to a key missed it: the database has a key order of its own")
        return scan

    starts: dict[str, tuple[int, str]] = {}
    for lane in range(lanes):
        if share := share_of(lane, lanes, total):
            scan = stand_on(marks[share.start // spacing])
            scan.pass_over(share.start % spacing)
            table, locator = stand_on(scan.position()).position()
            starts[str(lane)] = table, locator.hex()
    return {"records": total, "starts": starts}


def list_keys(
    sources: Sources, workload: Workload, key_list: Sequence[int], progress: Progress
) -> Message:
    """Fill the two shared files of `key_list`: the packed locators, and their 8-byte bounds."""
    scan, total, size = selection(sources, workload), 0, 0
    table_counts = [0] * len(sources)
    with (
        os.fdopen(key_list[0], "wb", closefd=False) as locators_file,
        os.fdopen(key_list[1], "wb", closefd=False) as bounds_file,
    ):
        bounds_file.write(array("q", [0]))
        while True:
            locators, ends = scan.list_locators(_LISTING_BATCH, size, table_counts)
            locators_file.write(locators)
            bounds_file.write(ends)
            total, size = total + len(ends), size + len(locators)
            progress(total)
            if size + ends.itemsize * total > (most := memory_bytes() // 2):
                raise Fault(
                    f"its keys need over {format_bytes(most)}, half the memory; use --limit"
                )
            if len(ends) < _LISTING_BATCH:
                break
        locators_file.write(b"\0")  # all keys may be empty, and an empty file cannot be mapped
    return {"records": total, "table_ends": list(accumulate(table_counts))}


class Division:
    """Makes a lane's route from what `find_ranges` or `list_keys` found; `found` is None if
    neither was needed."""

    def __init__(
        self, workload: Workload, lanes: int, found: Message | None, key_list: Sequence[int]
    ) -> None:
        self._workload = workload
        self._lanes = lanes
        self._found = found
        # Populated now, so that faults on our own list are not timed.
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self._key_list = [
            mmap.mmap(descriptor, 0, flags, mmap.PROT_READ) for descriptor in key_list
        ]

    def is_empty(self, lane: int) -> bool:
        return self._found is not None and not share_of(lane, self._lanes, self._found["records"])

    def route(self, lane: int, sources: Sources) -> Route:
        workload, found = self._workload, self._found
        if found is None:
            return selection(sources, workload)
        share = share_of(lane, self._lanes, found["records"])
        if workload.order == "sequential":
            table, locator = found["starts"][str(lane)]
            return selection(sources, workload, (table, bytes.fromhex(locator)), len(share))
        locators, bounds = self._key_list
        return Lookups(
            sources,
            locators,
            memoryview(bounds).cast("q"),
            array("q", found["table_ends"]),
            ORDERS[workload.order](found["records"], workload.seed),
            share.start,
            share.stop,
        )
