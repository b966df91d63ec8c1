"""Divides the records into shares, one for each reader or shared cursor."""

import math
import mmap
from array import array
from collections.abc import Sequence

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.measure.compiled.block_scan import BlockScan
from dbthroughput.measure.compiled.lookups import Lookups
from dbthroughput.measure.compiled.loop import UNLIMITED
from dbthroughput.measure.compiled.orders import ORDERS, Order
from dbthroughput.measure.compiled.share import ReaderShare
from dbthroughput.measure.messages import Listing, Stretches
from dbthroughput.measure.worker.listing import positions_of
from dbthroughput.measure.worker.selection import Selection, Sources
from dbthroughput.notice import Notice

Block = tuple[int, bytes, int | None]  # a table, a locator and a count of records

_GOLDEN = (math.sqrt(5) - 1) / 2
_FEWEST_STRETCHES = 32


class Division:
    """Makes each share from the listing. A lone sequential reader needs none."""

    def __init__(
        self,
        selection: Selection,
        shares: int,
        listing: Listing | None,
        key_list: Sequence[int],
        stretches: Stretches | None = None,
        has_marks: bool = False,
    ) -> None:
        self._selection, self._shares, self._listing = selection, shares, listing
        # Populated now, so that faults on our own list are not timed.
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self._key_list = [mmap.mmap(file, 0, flags, mmap.PROT_READ) for file in key_list]
        self._blocks = listing.blocks if listing else []
        self._has_marks, self._most_records = has_marks, UNLIMITED
        self._last_tables: dict[tuple[int, bytes], int] = {}  # by the start of a stretch
        if stretches:
            self._most_records = stretches.records
            blocks = _cut(self._blocks, stretches.records, shares, self._has_marks)
            ends = [*(table for table, *_ in blocks[1:]), UNLIMITED] if self._has_marks else []
            self._last_tables = {x[:2]: end for x, end in zip(blocks, ends, strict=False)}
            self._blocks = _scattered(blocks, stretches.run)

    def is_empty(self, index: int) -> bool:
        return bool(self._listing and not self._positions(index, self._listing))

    def notice_of_few_blocks(self, unit: str) -> Notice | None:
        count = len(self._blocks)
        if self._has_marks or not 0 < count < max(2, self._shares):
            return None
        effect = f"only {count:,} of the {self._shares:,} readers had any to read"
        effect = effect if self._shares > 1 else "they were read in order"
        finding = f"The records lie in {count:,} {unit}{'s' * (count > 1)}, so {effect}."
        return Notice("few-blocks", finding, "convert --parts makes more.")

    def share(
        self, index: int, sources: Sources, prefetchers: Sequence[Prefetcher] = ()
    ) -> ReaderShare:
        workload, listing = self._selection.workload, self._listing
        if listing is None:
            return self._selection.scan(sources)
        positions = self._positions(index, listing)
        if self._blocks:
            return self._block_scan(sources, positions)
        if workload.order == "sequential":
            return self._selection.scan(sources, listing.starts[index], len(positions))
        locators, bounds = self._key_list[0], memoryview(self._key_list[1]).cast("q")
        settings = filter(None, [workload.block_size])
        order = ORDERS[workload.order](listing.records or 0, workload.seed, *settings)
        ends = array("q", listing.table_ends)
        first, last, depth = positions.start, positions.stop, workload.prefetch
        return Lookups(sources, locators, bounds, ends, order, first, last, prefetchers, depth)

    def _positions(self, index: int, listing: Listing) -> range:
        return positions_of(index, self._shares, len(self._blocks) or listing.records or 0)

    def _block_scan(self, sources: Sources, positions: range) -> ReaderShare:
        def scan_of(number: int) -> ReaderShare:
            table, locator, count = self._blocks[number]
            # It ends in the table of the next stretch at the latest.
            own = sources[table : 1 + self._last_tables.get((table, locator), table)]
            if count is None:  # a stream, whose records were not counted
                return self._selection.scan(own, None, self._most_records)
            return self._selection.scan(own, (0, locator), count)

        workload = self._selection.workload
        kind = Order if workload.order == "sequential" else ORDERS["shuffle"]
        order = kind(len(self._blocks), workload.seed)
        return BlockScan(sources, scan_of, order, positions.start, positions.stop)


def _cut(blocks: list[Block], records: int, shares: int, can_join: bool) -> list[Block]:
    """Joins or shortens the blocks, so that each has about so many records."""
    if not (can_join and (usual := blocks[0][2] or 1) <= records):
        return [(table, locator, count and min(count, records)) for table, locator, count in blocks]
    step = max(1, min(records // usual, len(blocks) // max(shares, _FEWEST_STRETCHES)))
    runs = (blocks[first : first + step] for first in range(0, len(blocks), step))
    return [(*run[0][:2], sum(count or 0 for *_, count in run)) for run in runs]


def _scattered(blocks: list[Block], run: int) -> list[Block]:
    """Any few in a row lie far apart, and each run starts with others."""
    places = sorted(range(len(blocks)), key=lambda x: (x * _GOLDEN + run * math.sqrt(2)) % 1)
    return [blocks[place] for place in places]
