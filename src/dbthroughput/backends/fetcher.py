"""Fetches the values of many keys from one table, with their reads from storage overlapped."""

from time import perf_counter_ns

from dbthroughput.backends.prefetcher import Prefetcher
from dbthroughput.backends.table import Table
from dbthroughput.system.process import settle_allocator

_MOST_IN_FLIGHT = 1024
# Copying from memory is quicker than this, and hardly any storage is.
_STALL_NS, _STALL_NS_PER_BYTE = 40_000, 0.3
_RECORDS_AFTER_A_STALL = 2048
_RECORDS_BETWEEN_STALLS = 16  # a lone one is more likely an interrupt


class Fetcher:
    """Asking for pages that are cached takes nearly as long as copying them. So now and then it
    tries without, and goes on so until reads stall."""

    def __init__(self, table: Table, prefetcher: Prefetcher) -> None:
        self._table, self._prefetcher = table, prefetcher
        self._left_to_request = _RECORDS_AFTER_A_STALL
        self._since_stall = _RECORDS_BETWEEN_STALLS
        # A batch is freed all at once, so malloc would give its memory back and fault it in again.
        settle_allocator()

    def request(self, keys: list[bytes]) -> None:
        if self._left_to_request > 0:
            self._prefetcher.request_all(self._table.locators_of(keys[:_MOST_IN_FLIGHT]))

    def values_of(self, keys: list[bytes]) -> list[bytes | None]:
        get, values = self._table.getter(keys_only=False), []
        for first in range(0, len(keys), _MOST_IN_FLIGHT):
            locators = self._table.locators_of(keys[first : first + _MOST_IN_FLIGHT])
            if is_requested := self._left_to_request > 0:
                self._request(locators)
            before = perf_counter_ns()
            for index, locator in enumerate(locators):
                found = None if locator is None else get(locator)
                value = found[1] if isinstance(found, tuple) else found
                values.append(value := value if isinstance(value, bytes) else None)
                if not is_requested:
                    now = perf_counter_ns()
                    if self._stalls_again(now - before, len(value or b"")):
                        is_requested, self._left_to_request = True, _RECORDS_AFTER_A_STALL
                        self._request(locators[index + 1 :])
                    before = now
        return values

    def _stalls_again(self, nanoseconds: int, size: int) -> bool:
        if nanoseconds < _STALL_NS + _STALL_NS_PER_BYTE * size:
            self._since_stall += 1
            return False
        gap, self._since_stall = self._since_stall, 0
        return gap < _RECORDS_BETWEEN_STALLS

    def _request(self, locators: list[bytes | None]) -> None:
        self._prefetcher.request_all(locators)
        self._left_to_request -= len(locators)
