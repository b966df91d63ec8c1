"""What the command asks of a trial, and what it hears back beyond the rates."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from dbthroughput.training.thresholds import LONGEST_TRIAL, PRECISION, SHORTEST_TRIAL
from dbthroughput.training.timeline import Stream

LoaderKey = tuple[str, int, str | bool | None, bool]  # the hook's `key_of`, and the need for grad


class Cached(Struct, frozen=True):
    """A function whose results a what-if keeps, for the calls under one of the user's lines."""

    file: str
    line: int  # 0 for all its calls
    name: str
    code: tuple[str, int, str] | None = None  # without it, `name` is as that file writes it


class WhatIf(Struct, frozen=True, kw_only=True):
    """What the hook does to a job from outside, in place of an edit."""

    label: str  # such as "candidates() cached"
    cached: tuple[Cached, ...] = ()
    repeats_samples: bool = False  # so that a cache is as warm as in a later epoch
    jpeg_side: int = 0  # decode JPEGs only as large as this, in Pillow
    jpeg_factor: int = 0  # and this many times smaller, in OpenCV


class Option(NamedTuple):
    """An option of the user's script that takes a number or a truth value."""

    name: str
    flags: list[str]  # that of an assignment, as in Hydra, ends in =
    value: int | bool | None
    is_switch: bool  # a flag alone sets it


class Parsed(Struct, frozen=True, tag=True):
    arguments: list[str]  # those of the script
    options: list[Option]


class Trial(Struct, frozen=True, kw_only=True):
    """One start of a job."""

    purpose: Literal["time", "find", "check", "trace", "replay"] = "time"
    """To time it, only to find its training loader, to digest its data, to trace, or to replay."""
    loaders: list[LoaderKey] | None = None  # those that train, if an earlier start has shown them
    least_seconds: float = SHORTEST_TRIAL
    most_seconds: float = LONGEST_TRIAL
    precision: float = PRECISION
    batches: int | None = None  # to run for, however settled the rate may seem
    replays: bool = False  # after the timing, for the job's ceiling
    is_profiled: bool = False  # during the timing, and with some whole traces after it
    slow_samples: dict[str, list[int]] = {}  # by dataset, the indexes to fetch again in a trace
    what_if: WhatIf | None = None
    may_count_batches: bool = False  # as items, where their samples cannot be counted
    patience: float | None = None  # seconds between two batches, in place of --loader-timeout


class Epoch(Struct, frozen=True, tag=True):
    """The digests of one short epoch. `hook/checking.py` says what its batches are."""

    rank: int
    loader: int
    workers: int
    digests: list[int]
    order: list[int] | None  # of the indexes that the sampler gave, where the dataset has those
    batches: int | None  # in a whole epoch
    has_end: bool  # false for the calls of a plain function
    shared_file: str | None  # whose position the workers have moved for each other


class Observed(Struct, kw_only=True):
    loaders: list[LoaderKey] = []
    stream: Stream | None = None  # that of the training loader, in the rank that waits most
    is_in_background: bool = False
    counts_batches: bool = False
    lacks_traces: bool = False  # since the job has ended first
    has_ended: bool = False  # by itself
    timed_ns: tuple[int, int, int] = (0, 0, 0)  # from when to when, and how long it ran in between
    longest_batch: float = 0  # in seconds
    pass_samples: int | None = None  # in a whole epoch of one rank
    reports: list[Any] = []  # of the profiler
    epochs: list[Epoch] = []
    parsed: list[Parsed] = []
    failure: str | None = None  # that ended a check or a replay
    replayed_step: float | None = None  # in nanoseconds
