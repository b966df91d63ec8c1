"""What a session and its workers say to each other. A worker answers each command with `Done`."""

from typing import Any

from dbthroughput.backends.dataset import Dataset
from dbthroughput.measure.workload import Workload
from dbthroughput.system.channel import Message

# An interval's start, wall time and CPU time in nanoseconds, then its items and bytes.
Timing = tuple[int, int, int, int, int]


class Start(Message):
    workload: Workload
    dataset: Dataset
    key_list: list[int]  # descriptors of the shared files
    worker: int  # counted across all ranks
    workers: int


class Opened(Message):
    engine: str
    machine: dict[str, Any]
    cpus: list[int]
    size_bytes: int
    records: int | None
    locked: bool | None
    verified: bool
    fetches_are_counted: bool


class Listing(Message):
    """What listing the selected records found."""

    records: int
    starts: list[tuple[int, bytes] | None] = []  # of each share's range: a table and a locator
    table_ends: list[int] = []  # in the key list
    bookkeeping: list[bytes] = []  # the keys of that kind that were left out


class Counters(Message):
    """What the timed reading has used so far."""

    bytes: int = 0
    disk_bytes: int = 0
    untimed_disk_bytes: int = 0
    major_faults: int = 0
    other_cpu_seconds: float = 0
    remote_readers: int = 0  # those of a plug-in that may be reading from a server


class RoundRead(Message):
    has_more: bool
    was_stopped: bool
    counters: Counters


class Finished(Message):
    crc32: int
    peak_memory: int
    latencies: list[tuple[int, int]]  # nanoseconds and count
    largest_latency: int
    code: dict[str, str]


class Open(Message):
    """Is answered with `Opened`."""


class ListRecords(Message):
    """Is answered with a `Listing`."""


class Assign(Message):
    listing: Listing | None


class LoadCache(Message):
    afresh: bool


class Reopen(Message):
    """Drops the engine's caches, and the mapped pages that resist eviction."""


class Evict(Message):
    """Follows `Reopen` in all workers."""


class CheckCache(Message):
    """Is answered with the cached share, if it is known."""


class WarmUp(Message):
    """Reads untimed."""


class TimeOneBatch(Message):
    enough: float


class Pin(Message):
    cpu: int


class AttachProfiler(Message):
    lifeline: int


class Finish(Message):
    """Is answered with `Finished`, and ends the worker."""


class Read(Message):
    """Times one round, and is answered with `RoundRead`."""

    elapsed: int  # nanoseconds of the run so far
    start_at: int | None = None  # on the monotonic clock
    pause_at: int | None = None  # after this pass
    intervals: int | None = None  # or after this many


Command = (
    Open | ListRecords | Assign | LoadCache | Reopen | Evict | CheckCache | WarmUp | TimeOneBatch
) | (Pin | AttachProfiler | Read | Finish)


class Done(Message):
    phases: dict[str, float]
    answer: Opened | Listing | RoundRead | Finished | float | None


class Listed(Message):
    records: int


class Timed(Message):
    """One reader's newest intervals, and its totals."""

    thread: int
    timings: list[Timing]
    until: int  # the end of its last read
    wraps: int
    stages: list[int]  # nanoseconds in decoding, reordering and the consumer


class Profiled(Message):
    content: bytes
    sampled: bool  # false if the run was over before the first sample


Reply = Done | Listed | Timed | Profiled
