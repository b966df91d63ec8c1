"""Accounts for a worker's time and fetches, in the timed rounds and outside them."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dbthroughput.measure.messages import Counters
from dbthroughput.measure.worker.readers import ReaderThread
from dbthroughput.system.usage import cpu_of_other_threads, has_network_socket, storage_use

_OWN_CPU_SECONDS_FOR_A_READER = 0.001  # handing work to a thread takes some of this


class Meter:
    def __init__(self, is_plugin: bool) -> None:
        self.phases: dict[str, float] = {}
        self.counters = Counters()
        self._is_plugin = is_plugin
        self._fetched_before_opening: int | None = None

    def start_counting(self) -> None:
        """Is called once our own code is loaded, so that fetching it does not count."""
        self._fetched_before_opening = storage_use()[0]

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.phases[name] = self.phases.get(name, 0) + time.perf_counter() - started

    @contextmanager
    def loading_code(self) -> Iterator[None]:
        """What this fetches is not the dataset's."""
        before = storage_use()[0]
        with self.phase("load_code"):
            yield
        self._fetched_before_opening = (
            (self._fetched_before_opening or 0) + storage_use()[0] - before
        )

    @contextmanager
    def round(self, readers: Sequence[ReaderThread]) -> Iterator[None]:
        counters = self.counters
        fetched, faults = storage_use()
        other_cpu = cpu_of_other_threads()
        if self._fetched_before_opening is not None:
            counters.untimed_disk_bytes = fetched - self._fetched_before_opening
            self._fetched_before_opening = None
        yield
        now_fetched, now_faults = storage_use()
        counters.disk_bytes += now_fetched - fetched
        counters.major_faults += now_faults - faults
        counters.bytes = sum(reader.schedule.bytes for reader in readers)
        other_cpu = cpu_of_other_threads() - other_cpu
        other_cpu -= sum(reader.cpu_seconds for reader in readers if reader.thread)
        if other_cpu > _OWN_CPU_SECONDS_FOR_A_READER * len(readers):
            counters.other_cpu_seconds += other_cpu
        # A plug-in that waits, though the kernel fetched nothing, may be reading from a server.
        if self._is_plugin and not counters.remote_readers:
            blocked = sum(reader.has_blocked for reader in readers)
            counters.remote_readers = blocked or int(has_network_socket())
