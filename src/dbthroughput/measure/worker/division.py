"""Divides the records into shares, one for each reader or shared cursor."""

import mmap
from array import array
from collections.abc import Sequence

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.measure.compiled.block_scan import BlockScan
from dbthroughput.measure.compiled.lookups import Lookups
from dbthroughput.measure.compiled.orders import ORDERS, Order
from dbthroughput.measure.compiled.share import ReaderShare
from dbthroughput.measure.messages import Listing
from dbthroughput.measure.worker.listing import positions_of
from dbthroughput.measure.worker.selection import Selection, Sources
from dbthroughput.notice import Notice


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
        return bool(self._listing and not self._positions(index, self._listing))

    def notice_of_few_blocks(self, unit: str) -> Notice | None:
        count = len(self._listing.blocks) if self._listing else 0
        if not 0 < count < max(2, self._shares):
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
        if listing.blocks:
            return self._block_scan(sources, listing, positions)
        if workload.order == "sequential":
            return self._selection.scan(sources, listing.starts[index], len(positions))
        locators, bounds = self._key_list[0], memoryview(self._key_list[1]).cast("q")
        settings = filter(None, [workload.block_size])
        order = ORDERS[workload.order](listing.records or 0, workload.seed, *settings)
        ends = array("q", listing.table_ends)
        first, last, depth = positions.start, positions.stop, workload.prefetch
        return Lookups(sources, locators, bounds, ends, order, first, last, prefetchers, depth)

    def _positions(self, index: int, listing: Listing) -> range:
        return positions_of(index, self._shares, len(listing.blocks) or listing.records or 0)

    def _block_scan(self, sources: Sources, listing: Listing, positions: range) -> ReaderShare:
        def scan_of(number: int) -> ReaderShare:
            table, locator, count = listing.blocks[number]
            if count is None:
                return self._selection.scan([sources[table]])
            return self._selection.scan([sources[table]], (0, locator), count)

        workload = self._selection.workload
        kind = Order if workload.order == "sequential" else ORDERS["shuffle"]
        order = kind(len(listing.blocks), workload.seed)
        return BlockScan(sources, scan_of, order, positions.start, positions.stop)
