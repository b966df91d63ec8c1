"""What is being measured: our own readers on a database, a user's loader, or that of a script.

This is what a command must know of a subject. In a worker it is an `OpenSubject`.
"""

from typing import Literal

from msgspec import Struct


class Subject(Struct, frozen=True):
    noun: str  # for one of several that run side by side
    flag: str  # that asks for it
    opener: str  # its `OpenSubject`, as "module:Class"
    is_ours: bool
    """We read the records, and so can select, divide and weigh them. Otherwise it is a user's code,
    which gives batches, may hang, and works ahead in processes of its own."""
    short_run_seconds: float  # where a command chooses the length
    least_speedup: float  # for advice; more where pairs share processes, and so their luck
    profilers: tuple[str, ...]  # that can see it, the usual one first


_OPEN = "dbthroughput.measure.worker."
READERS = Subject(
    "reader", "", _OPEN + "records:OpenRecords", True, 0.4, 1.05, ("pyinstrument", "py-spy")
)
LOADER = Subject(
    "loader",
    "--loader",
    _OPEN + "loader:OpenLoader",
    False,
    3,
    1.1,
    ("pyinstrument", "sampler", "py-spy"),
)
SCRIPT = Subject(
    "script", "--job", _OPEN + "script:OpenScript", False, 3, 1.1, ("sampler", "py-spy")
)


class DataLoaderFacts(Struct, frozen=True, kw_only=True):
    num_workers: int
    prefetch_factor: int | None
    persistent_workers: bool
    shuffles: bool
    batches: int | None = None  # in a pass
    dataset: Literal["map", "concatenated", "iterable"] | None = None
