"""The untimed look at the records that dividing them among readers needs."""

import os
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, groupby

from dbthroughput.backends.faults import DatasetFault, Fault
from dbthroughput.measure.compiled.scan import Scan
from dbthroughput.measure.messages import Listing
from dbthroughput.measure.worker.selection import Selection, Sources
from dbthroughput.system.limits import memory_bytes
from dbthroughput.units import format_bytes

Progress = Callable[[int], None]

_LISTING_BATCH = 4096
_MOST_MARKS = 2048
_GROUP_NUMBER_BYTES = 8


def positions_of(share: int, shares: int, records: int) -> range:
    """They are rounded up, so that the first share is never the empty one."""
    return range(-(-share * records // shares), -(-(share + 1) * records // shares))


def find_ranges(sources: Sources, selection: Selection, shares: int, progress: Progress) -> Listing:
    """Finds where each share's contiguous range starts. Memory does not grow with the database."""
    marks, spacing, total = _marks(selection.scan(sources), progress)

    def start_of(positions: range) -> tuple[int, bytes] | None:
        if not positions:
            return None
        scan = _standing_on(marks[positions.start // spacing], sources, selection)
        scan.pass_over(positions.start % spacing)
        return _standing_on(scan.position(), sources, selection).position()

    return Listing(total, [start_of(positions_of(each, shares, total)) for each in range(shares)])


def find_marks(sources: Sources, selection: Selection, progress: Progress) -> Listing:
    """Cuts the records into blocks of one size, at which a scan can start."""
    marks, spacing, total = _marks(selection.scan(sources), progress)
    for mark in marks:
        _standing_on(mark, sources, selection)
    counts = (min(spacing, total - first) for first in range(0, total, spacing))
    return Listing(total, blocks=[(*x, count) for x, count in zip(marks, counts, strict=True)])


def _marks(scan: Scan, progress: Progress) -> tuple[list[tuple[int, bytes]], int, int]:
    """Returns the position of every Nth record, that N, and the number of records."""
    marks, spacing, total = [], 1, 0
    while scan.pass_over(1):
        marks.append(scan.position())
        total += 1 + scan.pass_over(spacing - 1)
        if len(marks) == _MOST_MARKS:
            marks, spacing = marks[::2], spacing * 2
        progress(total)
    return marks, spacing, total


def _standing_on(position: tuple[int, bytes], sources: Sources, selection: Selection) -> Scan:
    scan = selection.scan(sources, position)
    if not (scan.pass_over(1) and scan.position() == position):
        raise Fault("seeking to a key missed it: the database has a key order of its own")
    return scan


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


def find_blocks(
    sources: Sources, selection: Selection, are_streams: bool, progress: Progress
) -> Listing:
    """Finds the blocks that have selected records. A stream is one block."""
    blocks: list[tuple[int, bytes, int | None]] = []
    if are_streams and not selection.workload.changed(["limit", "shard"]):
        for table, source in enumerate(sources):
            if (scan := selection.scan([source])).pass_over(1):
                blocks.append((table, scan.position()[1], None))
            progress(0)
        return Listing(None, blocks=blocks)

    def block_of(position: tuple[int, bytes]) -> object:
        return position[0], are_streams or position[1][:_GROUP_NUMBER_BYTES]

    total = 0
    for _, positions in groupby(_positions(selection.scan(sources), progress), block_of):
        first, count = next(positions), 1 + sum(1 for _ in positions)  # noqa: B031
        blocks.append((*first, count))
        total += count
    return Listing(total, blocks=blocks)


def _positions(scan: Scan, progress: Progress) -> Iterator[tuple[int, bytes]]:
    count = 0
    while scan.pass_over(1):
        yield scan.position()
        if (count := count + 1) % _LISTING_BATCH == 0:
            progress(count)
