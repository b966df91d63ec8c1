"""The library's functions."""

import multiprocessing.util
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, TypedDict

from dbthroughput.analysis.comparison import DEFAULT_TOLERANCE, Comparison, Terms, parse_tolerance
from dbthroughput.analysis.warnings import with_warnings
from dbthroughput.backends.built_in import backend_class
from dbthroughput.backends.contract import Backend
from dbthroughput.backends.parted import PartedBackend
from dbthroughput.backends.plugin import PluginFormat
from dbthroughput.compat import Unpack
from dbthroughput.errors import UsageError
from dbthroughput.experiments.compare import compare_paths
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import find_dataset, make_plan
from dbthroughput.measure.result import Result
from dbthroughput.measure.runs import measure
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.system.ranks import join_group


class OpenOptions(TypedDict, total=False):
    type: str | None
    lock: Literal["auto", "on", "off"] | None
    readahead: Literal["on", "off"] | None
    verify_checksums: bool
    option: Mapping[str, str]


class CompareOptions(OpenOptions, total=False):
    python: str | os.PathLike[str] | None
    engine: Literal["auto", "native", "python"]
    table: str | Sequence[str]
    prefix: str | bytes | Sequence[str | bytes] | None
    exclude: str | bytes | Sequence[str | bytes]
    limit: int | str | None
    shard: tuple[int, int] | str | None
    order: Literal["sequential", "shuffle", "blocks", "random", "zipf"]
    block_size: int | str | None
    prefetch: int
    seed: int
    read: Literal["records", "keys"]
    workers: int
    threads: int
    shared_cursor: bool
    cache: str
    decode: str | None
    resize: tuple[int, int] | str | None
    batch_size: int | None
    to: str | None
    scale: float | Sequence[float] | str | None
    round: Literal["nearest", "down"]
    consumer: str | None
    loader: str | None
    loader_arg: Mapping[str, str | float | bool | None]
    dataloader: Mapping[str, int | bool]
    step_time: float | str | None
    mlperf: bool
    loader_timeout: float | str
    rev: str | None
    label: str | None
    warmup: float | str | None
    latency: bool
    passes: int | str | None


class RunOptions(CompareOptions, total=False):
    mpi: bool
    interval: float | str | None
    report_interval: int | str | None
    repeat: int | str | None
    duration: float | str | None
    runs: int
    checksum: bool
    profile: str | os.PathLike[str] | None
    profiler: Literal["pyinstrument", "py-spy"] | None


def run(path: str | os.PathLike[str], **options: Unpack[RunOptions]) -> Result:
    """Measure the database at `path` in a worker process, as `dbthroughput run` does.

    Options are named like the flags. Durations are seconds, or text such as "250ms".
    """
    workload = make_workload(path, options)
    with join_group(workload.mpi) as group:
        result = measure(make_plan(workload, group=group), Listener())
        if not result.complete:
            raise KeyboardInterrupt
    return with_warnings(result)


def compare(
    baseline: str | os.PathLike[str],
    candidate: str | os.PathLike[str],
    *,
    baseline_options: CompareOptions | None = None,
    candidate_options: CompareOptions | None = None,
    pairs: int | None = None,
    tolerance: float | str = DEFAULT_TOLERANCE,
    force: bool = False,
    **options: Unpack[CompareOptions],
) -> Comparison:
    """Compare two databases, or two result files, as `dbthroughput compare` does.

    `options` hold for both sides. A regression is a verdict, not an exception.
    """
    comparison = compare_paths(
        [baseline, candidate],
        options,
        [baseline_options or {}, candidate_options or {}],
        pairs=pairs,
        terms=Terms(parse_tolerance(tolerance)),
        force=force,
        listener=Listener(),
    )
    if not comparison.complete:
        raise KeyboardInterrupt
    return comparison


def open_db(path: str | os.PathLike[str], **options: Unpack[OpenOptions]) -> Backend:
    """Open a database, or a folder or glob of them, for reading. Its files stay untouched.

    Unlike `run`, this reads in the calling process, which a damaged file can kill.
    """
    if unknown := options.keys() - OpenOptions.__optional_keys__:
        raise UsageError(f"open_db has no option {min(unknown)!r}")
    dataset = find_dataset(make_workload(path, options), verifying=False)
    format = dataset.backend.load()
    backend = format.backend if isinstance(format, PluginFormat) else backend_class(format)
    if len(dataset.parts) > 1 or any(dataset.notices()):
        opened: Backend = PartedBackend(dataset, backend)
    else:
        opened = backend(Path(dataset.parts[0]), dataset.options)
    # A DataLoader's worker ends without running atexit, and would leave a temporary folder.
    multiprocessing.util.Finalize(opened, opened.resources.close, exitpriority=0)
    return opened
