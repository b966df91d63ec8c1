"""Selects records and divides them into shares, one for each reader or shared cursor."""

import mmap
import os
from array import array
from collections.abc import Callable, Sequence
from itertools import accumulate

from dbthroughput.backends.faults import DatasetFault, Fault
from dbthroughput.backends.key_patterns import KeyPatterns
from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.source import RecordSource
from dbthroughput.measure.compiled.lookups import Lookups
from dbthroughput.measure.compiled.loop import UNLIMITED
from dbthroughput.measure.compiled.orders import ORDERS
from dbthroughput.measure.compiled.scan import Scan
from dbthroughput.measure.compiled.share import ReaderShare
from dbthroughput.measure.kinds import names_in
from dbthroughput.measure.messages import Listing
from dbthroughput.measure.workload import Workload
from dbthroughput.records import bookkeeping
from dbthroughput.system.limits import memory_bytes
from dbthroughput.units import format_bytes

Sources = Sequence[RecordSource]
Progress = Callable[[int], None]

_LISTING_BATCH = 4096
_MOST_MARKS = 1024


class Selection:
    """The records that a workload reads. It notes the bookkeeping keys that its scans leave out."""

    def __init__(self, workload: Workload, on_skipping: Callable[[], None] = lambda: None) -> None:
        self.workload = workload
        self.skipped: set[bytes] = set()
        self._on_skipping = on_skipping
        self._prefixes = list(map(os.fsencode, names_in(workload.prefix or ())))
        # The user's come first, since a key that was named needs no warning.
        self._globs = [*map(os.fsencode, workload.exclude)]
        self._globs += bookkeeping.KEYS if workload.decode else ()
        self._excluded = KeyPatterns(self._globs)

    def scan(
        self, sources: Sources, start: tuple[int, bytes] | None = None, count: int = UNLIMITED
    ) -> Scan:
        """Returns all selected records, or `count` of them from the selected record `start` on."""
        first, stride = self.workload.shard or (0, 1)
        if start is not None:
            first = 0
        elif self.workload.limit is not None:
            count = len(range(first, self.workload.limit, stride))
        return Scan(
            sources, self._prefixes, self._excluded, self._note, first, stride, count, start
        )

    def _note(self, index: int) -> None:
        if index >= len(self.workload.exclude) and self._globs[index] not in self.skipped:
            self.skipped.add(self._globs[index])
            self._on_skipping()


def positions_of(share: int, shares: int, records: int) -> range:
    """They are rounded up, so that the first share is never the empty one."""
    return range(-(-share * records // shares), -(-(share + 1) * records // shares))


def find_ranges(sources: Sources, selection: Selection, shares: int, progress: Progress) -> Listing:
    """Finds where each share's contiguous range starts. Memory does not grow with the database."""
    scan, total, spacing = selection.scan(sources), 0, 1
    marks = []  # every `spacing`th record
    while scan.pass_over(1):
        marks.append(scan.position())
        total += 1 + scan.pass_over(spacing - 1)
        if len(marks) == _MOST_MARKS:
            marks, spacing = marks[::2], spacing * 2
        progress(total)

    def stand_on(position: tuple[int, bytes]) -> Scan:
        scan = selection.scan(sources, position)
        if not (scan.pass_over(1) and scan.position() == position):
            raise Fault("seeking to a key missed it: the database has a key order of its own")
        return scan

    def start_of(positions: range) -> tuple[int, bytes] | None:
        if not positions:
            return None
        scan = stand_on(marks[positions.start // spacing])
        scan.pass_over(positions.start % spacing)
        return stand_on(scan.position()).position()

    return Listing(total, [start_of(positions_of(each, shares, total)) for each in range(shares)])


def list_keys(
    sources: Sources, selection: Selection, key_list: Sequence[int], progress: Progress
) -> Listing:
    """Fill the two shared files of `key_list`: the packed locators, and their 8-byte bounds."""
    scan, total, size = selection.scan(sources), 0, 0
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
                raise DatasetFault(
                    f"its keys need over {format_bytes(most)}, half the memory; use --limit"
                )
            if len(ends) < _LISTING_BATCH:
                break
        locators_file.write(b"\0")  # all keys may be empty, and an empty file cannot be mapped
    return Listing(total, table_ends=list(accumulate(table_counts)))


class Division:
    """Makes each share from the listing. A lone sequential reader needs none."""

    def __init__(
        self, selection: Selection, shares: int, listing: Listing | None, key_list: Sequence[int]
    ) -> None:
        self._selection, self._shares, self._listing = selection, shares, listing
        # Populated now, so that faults on our own list are not timed.
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self._key_list = [mmap.mmap(file, 0, flags, mmap.PROT_READ) for file in key_list]

    def is_empty(self, index: int) -> bool:
        return bool(self._listing and not positions_of(index, self._shares, self._listing.records))

    def share(
        self, index: int, sources: Sources, prefetchers: Sequence[Prefetcher] = ()
    ) -> ReaderShare:
        workload, listing = self._selection.workload, self._listing
        if listing is None:
            return self._selection.scan(sources)
        positions = positions_of(index, self._shares, listing.records)
        if workload.order == "sequential":
            return self._selection.scan(sources, listing.starts[index], len(positions))
        locators, bounds = self._key_list[0], memoryview(self._key_list[1]).cast("q")
        settings = filter(None, [workload.block_size])
        order = ORDERS[workload.order](listing.records, workload.seed, *settings)
        ends = array("q", listing.table_ends)
        first, last, depth = positions.start, positions.stop, workload.prefetch
        return Lookups(sources, locators, bounds, ends, order, first, last, prefetchers, depth)
