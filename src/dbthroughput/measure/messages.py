"""What a session and its workers say to each other. A worker answers each command with `Done`."""

from typing import Any, Literal

from dbthroughput.backends.dataset import AnyDataset, Files
from dbthroughput.measure.subject import DataLoaderFacts
from dbthroughput.measure.workload import Workload
from dbthroughput.storage.traffic import Traffic
from dbthroughput.system.channel import Message

# An interval's start, wall time and CPU time in nanoseconds, then its items and bytes.
Timing = tuple[int, int, int, int, int]


class Checkout(Message):
    """A copy, in `folder`, of one commit of the repository whose working tree is `root`."""

    root: str
    commit: str
    folder: str


class Stretches(Message):
    """Has a scan jump to another place after so many records, to cover all the data."""

    records: int
    run: int = 0  # each goes to other places


# Shares are made of ranges of records, positions in a list of all keys, stored blocks, or
# stretches that start at evenly spaced marks.
DivisionKind = Literal["ranges", "keys", "blocks", "marks"]


class Start(Message):
    workload: Workload
    files: Files | AnyDataset
    key_list: list[int]  # descriptors of the shared files
    worker: int  # counted across all ranks
    workers: int
    division: DivisionKind
    checkout: Checkout | None = None
    trial: Any = None  # what `training` asks of a job
    temporary_folder: str | None = None  # the user's own
    stretches: Stretches | None = None
    timetable: int | None = None  # descriptor of the file in which accelerators meet
    leads_host: bool = True  # it is the first worker on its machine
    python_path: str | None = None  # the user's own
    reads_streams: bool = False
    guard: int | None = None  # descriptor of the connection to the guard of a script's files
    max_bytes: float | None = None  # that this worker may fetch from an object store


class JobFacts(Message):
    """What a job has shown on its way to its training loader."""

    file: str  # with line, where the loader was made
    line: int
    set_up_until_ns: int  # its first fetch for training, on the monotonic clock
    data_path: str | None


class Opened(Message):
    engine: str
    machine: dict[str, Any]
    cpus: list[int]
    size_bytes: int | None
    allocated_bytes: int | None
    fetches_are_counted: bool
    records: int | None = None
    missing: list[str] = []
    locked: bool | None = None
    verified: bool | None = None
    reads_directly: bool = False
    data_loader: DataLoaderFacts | None = None
    job: JobFacts | None = None


class Listing(Message):
    """What listing the selected records found."""

    records: int | None  # streams are not counted, since that would take as long as a pass
    starts: list[tuple[int, bytes] | None] = []  # of each share's range: a table and a locator
    table_ends: list[int] = []  # in the key list
    bookkeeping: list[bytes] = []  # the keys of that kind that were left out
    blocks: list[tuple[int, bytes, int | None]] = []  # a table, a locator and a count of records


class Counters(Message):
    """What the timed reading has used so far."""

    items: int = 0
    bytes: int = 0
    disk_bytes: int = 0
    untimed_disk_bytes: int = 0
    paused_disk_bytes: int = 0  # between rounds
    major_faults: int = 0
    other_cpu_seconds: float = 0
    remote_readers: int = 0  # those of a plug-in that may be reading from a server


class RoundRead(Message):
    has_more: bool
    was_stopped: bool
    counters: Counters
    traffic: tuple[Traffic, Traffic] | None = None  # with an object store: timed, and in all
    is_out_of_bytes: bool = False


class Finished(Message):
    crc32: int
    peak_memory: int
    latencies: list[tuple[int, int]]  # nanoseconds and count
    largest_latency: int
    code: dict[str, str]
    commit: tuple[str, bool] | None  # and whether the working tree differs from it
    waits: list[int] = []  # under MPI, the nanoseconds for which each step waited
    needs_no_pass: bool = False  # see `Result`
    trial: Any = None  # what `training` has observed of a job


class Trimmed(Message):
    """The bytes that were cached."""

    before: int
    after: int


class Open(Message):
    """Opens the subject, and is answered with `Opened`."""


class ListRecords(Message):
    """Lists the selected records, and is answered with a `Listing`."""


class Assign(Message):
    listing: Listing | None


class LoadCache(Message):
    afresh: bool


class Reopen(Message):
    """Drops the engine's caches, and the mapped pages that resist eviction."""


class Evict(Message):
    """Evicts the dataset, after `Reopen` in all workers."""


class CheckCache(Message):
    """Asks for the cached share, if it is known."""


class MeasureData(Message):
    """Asks for the bytes of the pages that hold data."""


class Fill(Message):
    """Loads part of the data after `MeasureData`, and is answered with `Trimmed`."""

    size: float
    ranges: int | None  # of readers that scan
    keeps_popular: bool = False


class Unmap(Message):
    """Lets go of the mapped pages, which would resist a `Trim`."""


class Trim(Message):
    """Evicts the oldest pages beyond `size`, and is answered with `Trimmed`."""

    size: float


class WarmUp(Message):
    """Reads untimed, by default for as long as the workload says."""

    seconds: float | None = None


class TimeOneBatch(Message):
    enough: float


class Pin(Message):
    cpu: int


class AttachProfiler(Message):
    lifeline: int


class Finish(Message):
    """Ends the worker, and is answered with `Finished`."""


class Read(Message):
    """Times one round, and is answered with `RoundRead`."""

    elapsed: int  # nanoseconds of the run so far
    start_at: int | None = None  # on the monotonic clock
    pause_at: int | None = None  # after this pass
    intervals: int | None = None  # or after this many
    pause_after: int | None = None  # or after so many nanoseconds
    most_growth: float | None = None  # or after this multiple of the last round's items


CacheCommand = LoadCache | Reopen | Evict | MeasureData | Fill | Unmap | Trim
Command = (Open | ListRecords | Assign | CacheCommand | CheckCache | WarmUp) | (
    TimeOneBatch | Pin | AttachProfiler | Read | Finish
)


class Done(Message):
    phases: dict[str, float]
    answer: Opened | Listing | RoundRead | Finished | Trimmed | float | None


class Listed(Message):
    records: int


class DriverTotals(Message):
    """What a driver has counted and timed so far, beyond items and bytes."""

    decode_ns: int = 0
    reorder_ns: int = 0
    consumer_ns: int = 0
    # Of a loader.
    batches: int = 0
    first_batches: int = 0
    first_batch_ns: int = 0
    waited_ns: int = 0
    held_up_ns: int = 0  # by the guard of a job's files
    # Of an accelerator.
    steps: int = 0
    starved_ns: int = 0
    busy_ns: int = 0  # of real steps
    replayed_ns: int = 0  # that those would take if the batches cost nothing


class Timed(Message):
    """One reader's newest intervals, and its totals."""

    thread: int
    timings: list[Timing]
    until: int  # the end of its last read
    wraps: int
    tally: DriverTotals
    pass_seconds: float | None = None  # on average, of the first whole passes


class Profiled(Message):
    content: bytes
    sampled: bool  # false if the run was over before the first sample


Reply = Done | Listed | Timed | Profiled
