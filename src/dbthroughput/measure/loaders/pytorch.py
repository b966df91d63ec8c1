"""What we know about PyTorch's DataLoader."""

import copy
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

from dbthroughput.errors import UsageError
from dbthroughput.measure.loader_facts import DataLoaderFacts

_USUAL_PREFETCH_FACTOR = 2


class Fetched(NamedTuple):
    """Stands in for a batch that was made and dropped."""

    fetch_ns: int  # of which collating is a part
    collate_ns: int
    cpu_ns: int


def is_data_loader(loader: object) -> bool:
    data = sys.modules.get("torch.utils.data")
    return bool(data and isinstance(loader, data.DataLoader))


def facts_of(loader: Any) -> DataLoaderFacts:
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    in_order = type(sampler).__name__ in ("SequentialSampler", "_InfiniteConstantSampler")
    try:
        batches = len(loader)
    except (TypeError, NotImplementedError):
        batches = None
    return DataLoaderFacts(
        batches=batches,
        num_workers=loader.num_workers,
        prefetch_factor=loader.prefetch_factor if loader.num_workers else None,
        persistent_workers=loader.persistent_workers,
        shuffles=bool(getattr(sampler, "shuffle", not in_order)),
    )


def batch_sizes(loader: Any) -> Callable[[int], int] | None:
    """Returns the size of a pass's nth batch, where the sampler settles that."""
    data, batches = sys.modules["torch.utils.data"], loader.batch_sampler
    is_plain = (
        type(loader).__iter__ is data.DataLoader.__iter__ and type(batches) is data.BatchSampler
    )
    if not is_plain or isinstance(loader.dataset, data.IterableDataset):
        return None
    try:
        total, size = len(batches.sampler), batches.batch_size
    except (TypeError, NotImplementedError):
        return None
    # A sampler may give more than it said.
    return lambda index: min(size, total - index * size) if index * size < total else size


def with_settings(loader: Any, settings: Mapping[str, Any]) -> Any:
    """Returns a copy. Its constructor may be a subclass's, so the attributes are set directly."""
    if not is_data_loader(loader):
        raise UsageError(f"--dataloader needs a DataLoader, and not a {type(loader).__name__}")
    changed = copy.copy(loader)
    attributes = vars(changed)
    attributes |= {**settings, "_iterator": None}
    if changed.num_workers:
        attributes["prefetch_factor"] = changed.prefetch_factor or _USUAL_PREFETCH_FACTOR
    elif settings.get("prefetch_factor") or settings.get("persistent_workers"):
        raise UsageError("--dataloader: prefetch_factor and persistent_workers need num_workers")
    else:
        attributes |= {"persistent_workers": False, "timeout": 0}
    return changed


@contextmanager
def dropping_batches(loader: Any) -> Iterator[Any]:
    """Yields a copy that times each batch where it is made, and hands over only a `Fetched`."""
    init = partial(_start_worker, loader.worker_init_fn)
    originals = {} if loader.num_workers else _time_fetchers()
    try:
        yield with_settings(loader, {"worker_init_fn": init, "pin_memory": False})
    finally:
        for fetcher, fetch in originals.items():
            fetcher.fetch = fetch


def _start_worker(users_init: Callable[[int], object] | None, worker: int) -> None:
    _time_fetchers()
    if users_init:
        users_init(worker)


def _time_fetchers() -> dict[Any, Any]:
    """No public hook surrounds a batch, and the user's code would see a wrapped dataset."""
    module = import_module("torch.utils.data._utils.fetch")
    fetchers = [getattr(module, f"_{kind}DatasetFetcher") for kind in ("Map", "Iterable")]
    originals = {fetcher: fetcher.fetch for fetcher in fetchers}
    for fetcher, fetch in originals.items():
        fetcher.fetch = lambda self, indexes, fetch=fetch: _timed_fetch(fetch, self, indexes)
    return originals


def _timed_fetch(fetch: Callable[[Any, Any], object], fetcher: Any, indexes: Any) -> Fetched:
    collate, collate_ns = fetcher.collate_fn, 0

    def timed_collate(samples: object) -> None:
        nonlocal collate_ns
        start = time.perf_counter_ns()
        collate(samples)
        collate_ns = time.perf_counter_ns() - start

    start, cpu, fetcher.collate_fn = time.perf_counter_ns(), time.process_time_ns(), timed_collate
    try:
        fetch(fetcher, indexes)
    finally:
        fetcher.collate_fn = collate
    return Fetched(time.perf_counter_ns() - start, collate_ns, time.process_time_ns() - cpu)
