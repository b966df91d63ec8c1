"""The interface of what a worker measures: our own readers, or a user's loader."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from dbthroughput import __version__
from dbthroughput.measure.drivers.driver import Driver
from dbthroughput.measure.drivers.user_code import UserCode
from dbthroughput.measure.messages import Digests, Listing, Opened, Start
from dbthroughput.measure.profilers import Profiler, start_profiler
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.worker.readers import ReaderThread
from dbthroughput.system import page_cache
from dbthroughput.system.channel import Channel
from dbthroughput.system.machine import describe_machine
from dbthroughput.system.usage import fetches_are_counted, sizes_on_disk


class OpenSubject(ExitStack, ABC):
    """Closing it releases what it has opened."""

    def __init__(self, start: Start, meter: Meter, code: UserCode, channel: Channel) -> None:
        super().__init__()
        self.files: list[Path] = []
        self._code, self._channel = code, channel
        self.renew(start, meter)

    def renew(self, start: Start, meter: Meter) -> None:
        """Is called before each run of this worker."""
        self._start, self._workload, self._meter = start, start.workload, meter

    @property
    def items_in_a_step(self) -> int:
        """How many items make a batch for an accelerator. With 1, any item ends a whole batch."""
        return 1

    @abstractmethod
    def open(self) -> Opened: ...

    def list_records(self) -> Listing:
        raise NotImplementedError

    @abstractmethod
    def assign(self, listing: Listing | None) -> Iterator[tuple[ReaderThread, Driver]]:
        """Gives the readers that have something to read, each with its driver."""

    @abstractmethod
    def reopen(self) -> None:
        """Lets go of whatever would keep the dataset's pages in memory."""

    def unmap(self) -> None:
        """Lets go of the mapped pages, in the middle of a pass."""
        page_cache.unmap(self.files)

    def only_while_timed(self) -> AbstractContextManager[None]:
        """Goes around each reader's round, where a pause will interrupt work in progress."""
        return nullcontext()

    def own_delay_ns(self) -> int:
        """Returns the time that we ourselves have added to fetching, since the last call."""
        return 0

    def prepare_round(self) -> None:
        """Is called just before the clock starts."""

    def start_profiler(self, resources: ExitStack, lifeline: int) -> Profiler:
        return start_profiler(self._workload, resources, lifeline)

    def digests(self) -> Digests:
        raise NotImplementedError

    def reports(self) -> list[Any]:
        """Returns those of a finished run's survey."""
        return []

    def prepare_profile(self) -> None:
        """Is called after the last round, just before the profile is rendered."""

    def finish(self) -> int:
        """Ends a run. Returns the most memory that it saw in use, where it looks itself."""
        return 0

    @abstractmethod
    def explaining_errors(self) -> AbstractContextManager[None]:
        """Goes around the work of any thread."""

    def _report_opened(self, versions: Mapping[str, str], **facts: Any) -> Opened:
        machine = describe_machine(self._start.files.file_system())
        size, allocated = sizes_on_disk(self.files) if self.files else self._start.files.sizes()
        return Opened(
            machine=machine | {"versions": {"dbthroughput": __version__, **versions}},
            cpus=list(os.sched_getaffinity(0)),
            size_bytes=size,
            allocated_bytes=allocated,
            fetches_are_counted=fetches_are_counted(self.files),
            **facts,
        )
