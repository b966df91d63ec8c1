"""All that one command's workers have sent."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from dbthroughput.measure.result import Interval
from dbthroughput.measure.statistics import OWN_FETCH_BYTES, is_notable_fetch
from dbthroughput.notice import Notice
from dbthroughput.system.channel import Message


@dataclass
class Record:
    host: str
    first_worker: int  # workers are numbered across all ranks
    workers: list[Message]  # each one's replies, merged
    intervals: list[Interval] = field(default_factory=list)
    counts: dict[tuple[int, int], int] = field(default_factory=dict)  # of intervals, by reader
    wraps: dict[tuple[int, int], int] = field(default_factory=dict)
    stages: dict[tuple[int, int], list[int]] = field(default_factory=dict)  # those after reading
    until_ns: int = 0  # the last read's end, from the common start
    cached_fractions: list[float] = field(default_factory=list)  # one before each round
    selected_records: int | None = None
    key_list_bytes: int = 0
    complete: bool = False
    warnings: Mapping[str, Notice] = field(default_factory=dict)  # by code

    def take(self, worker: int, message: Message) -> list[Interval]:
        """Returns the intervals in `message`."""
        if "intervals" not in message:
            self.workers[worker] |= message
            if message.get("cached_fraction") is not None:
                self.cached_fractions.append(message["cached_fraction"])
            return []
        reader = self.first_worker + worker, message["thread"]
        intervals = [
            Interval(
                worker=reader[0],
                thread=reader[1],
                index=index,
                start=start / 1e9,
                seconds=wall / 1e9,
                cpu_seconds=cpu / 1e9,
                items=items,
                bytes=size,
            )
            for index, (start, wall, cpu, items, size) in enumerate(
                message["intervals"], self.counts.get(reader, 0)
            )
        ]
        self.intervals += intervals
        self.counts[reader] = self.counts.get(reader, 0) + len(intervals)
        self.wraps[reader], self.stages[reader] = message["wraps"], message["stages"]
        self.until_ns = max(self.until_ns, message["until"])
        return intervals

    def fetched(self, counter: str) -> int | None:
        """None where the kernel does not count what this database fetches."""
        counted = self.total("disk_bytes") + self.total("untimed_disk_bytes")
        shows_itself = counted > OWN_FETCH_BYTES and is_notable_fetch(counted, self.total("bytes"))
        is_known = all(worker["is_counted"] for worker in self.workers) and not self.total("remote")
        return self.total(counter) if is_known or shows_itself else None

    @property
    def cached_fraction(self) -> float | None:
        """A cold run checks before each pass, and the worst one counts."""
        if self.total("remote") and self.fetched("disk_bytes") is None:
            return None  # the files that we checked need not hold the data
        return max(self.cached_fractions, default=None)

    def total(self, name: str) -> int:
        return sum(worker.get(name, 0) for worker in self.workers)
