"""What we know about PyTorch's DataLoader."""

from __future__ import annotations

import copy
import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any, Literal, NamedTuple

from .notes import Refusal
from .objects import attribute, is_a

_USUAL_PREFETCH_FACTOR = 2
_NAME_FOR_WORKERS = "dbthroughput dataset"

dataset_names: dict[int, str] = {}  # by id, as given when a DataLoader was made


class Fetched(NamedTuple):
    """Stands in for a batch that was made and dropped."""

    fetch_ns: int  # of which collating is a part
    collate_ns: int
    cpu_ns: int


class Counted(NamedTuple):
    batch: Any
    samples: int | None


def is_data_loader(loader: object) -> bool:
    """It believes one that only poses as such, as accelerate's do. That is not for `watch`."""
    data = sys.modules.get("torch.utils.data")
    return bool(data and isinstance(loader, data.DataLoader))


def facts_of(loader: Any) -> dict[str, Any]:
    workers = attribute(loader, "num_workers") or 0
    return {
        "num_workers": workers,
        "prefetch_factor": attribute(loader, "prefetch_factor") if workers else None,
        "persistent_workers": attribute(loader, "persistent_workers") is True,
        "shuffles": shuffles(loader),
        "dataset": kind_of(attribute(loader, "dataset")),
    }


def length_of(loader: Any) -> int | None:
    """Runs the user's code, so it is only for a loader that we have taken over."""
    try:
        return len(loader)
    except (TypeError, NotImplementedError):
        return None


def base_class() -> Any:
    return sys.modules["torch.utils.data.dataloader"].DataLoader


def sampler_of(loader: Any) -> Any:
    batches = attribute(loader, "batch_sampler")
    inner = attribute(batches, "batch_sampler")  # accelerate wraps it
    sampler = attribute(batches if inner is None else inner, "sampler")
    return attribute(loader, "sampler") if sampler is None else sampler


def shuffles(loader: Any) -> bool:
    said = attribute(sampler := sampler_of(loader), "shuffle")
    in_order = type(sampler).__name__ in ("SequentialSampler", "_InfiniteConstantSampler")
    return not in_order if said is None else said is not False


def draws_all(loader: Any) -> bool:
    """Whether it is known to draw as many indexes as its dataset has."""
    data, sampler = sys.modules["torch.utils.data"], sampler_of(loader)
    is_whole = type(sampler) in (data.SequentialSampler, data.RandomSampler)
    is_plain = type(attribute(loader, "batch_sampler")) is data.BatchSampler
    return is_plain and is_whole and attribute(sampler, "_num_samples") is None


def name_of(dataset: Any) -> str:
    """Returns a name that tells it from the job's other datasets, in any of its processes."""
    inherited = _settings_for_children().get(_NAME_FOR_WORKERS)
    return dataset_names.get(id(dataset)) or inherited or type(dataset).__name__


def name_for_workers(dataset: Any) -> None:
    """A spawned worker gets a copy of the dataset, with another id."""
    _settings_for_children()[_NAME_FOR_WORKERS] = name_of(dataset)


def _settings_for_children() -> Any:
    return vars(multiprocessing.current_process())["_config"]


def fetches_batches(dataset: Any) -> bool:
    return getattr(type(_without_subsets(dataset)), "__getitems__", None) is not None


def _without_subsets(dataset: Any) -> Any:
    while is_a(dataset, sys.modules["torch.utils.data"].Subset):
        dataset = attribute(dataset, "dataset")
    return dataset


def default_collate() -> Any:
    return sys.modules["torch.utils.data.dataloader"].default_collate


def fetchers() -> list[Any]:
    """No public hook surrounds a batch, and the user's code would see a wrapped dataset."""
    module = import_module("torch.utils.data._utils.fetch")
    return [getattr(module, f"_{kind}DatasetFetcher") for kind in ("Map", "Iterable")]


def declared_size(loader: Any) -> int | None:
    sizes = (attribute(x, "batch_size") for x in (loader, attribute(loader, "batch_sampler")))
    return next((size for size in sizes if type(size) is int), None)


def kind_of(dataset: Any) -> Literal["map", "concatenated", "iterable"]:
    data, dataset = sys.modules["torch.utils.data"], _without_subsets(dataset)
    if is_a(dataset, data.IterableDataset):
        return "iterable"
    return "concatenated" if is_a(dataset, data.ConcatDataset) else "map"


def set_epoch(loader: Any, epoch: int) -> None:
    """Without it, a DistributedSampler or a streaming dataset repeats its order."""
    owners = [loader]
    if is_data_loader(loader):
        batches = loader.batch_sampler
        owners += loader.sampler, batches, getattr(batches, "sampler", None), loader.dataset
    for owner in {id(each): each for each in owners}.values():
        if callable(setter := getattr(owner, "set_epoch", None)):
            setter(epoch)


def counting(loader: Any) -> Any:
    """Has it count the samples that it collates, where only the shape of a batch would tell."""
    if not iterates_plainly(loader) or loader.batch_sampler is None or batch_sizes(loader):
        return loader
    return with_settings(loader, {"collate_fn": partial(_count_and_collate, loader.collate_fn)})


def _count_and_collate(collate: Callable[[Any], Any], samples: Any) -> Counted:
    # __getitems__ may give a whole batch instead of a list.
    count = len(samples) if type(samples) is list else None
    return Counted(collate(samples), count)


def without_count(batch: Any) -> Any:
    return batch.batch if isinstance(batch, Counted) else batch


def iterates_plainly(loader: Any) -> bool:
    return type(loader).__iter__ is sys.modules["torch.utils.data"].DataLoader.__iter__


def batch_sizes(loader: Any) -> Callable[[int], int] | None:
    """Returns the size of a pass's nth batch, where the sampler settles that."""
    data, batches = sys.modules["torch.utils.data"], loader.batch_sampler
    is_plain = iterates_plainly(loader) and type(batches) is data.BatchSampler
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
        raise Refusal(f"--dataloader needs a DataLoader, and not a {type(loader).__name__}")
    changed = copy.copy(loader)
    attributes = vars(changed)
    # Some, as accelerate's, only wrap another.
    inner = {x: with_settings(y, settings) for x, y in attributes.items() if is_data_loader(y)}
    attributes.update(inner, **settings, _iterator=None)
    if changed.num_workers:
        attributes["prefetch_factor"] = changed.prefetch_factor or _USUAL_PREFETCH_FACTOR
    elif settings.get("prefetch_factor") or settings.get("persistent_workers"):
        raise Refusal("--dataloader: prefetch_factor and persistent_workers need num_workers")
    else:
        attributes.update(persistent_workers=False, timeout=0)
    return changed


@contextmanager
def requiring_settings(loader: Any, settings: Mapping[str, Any]) -> Iterator[None]:
    """Goes around the first batch. A subclass may make another DataLoader, or use none."""
    if not settings or iterates_plainly(loader):
        yield
        return
    base, used = sys.modules["torch.utils.data"].DataLoader, []
    start = base.__iter__

    def noting(iterated: Any) -> Any:
        used.append(iterated)
        return start(iterated)

    base.__iter__ = noting
    try:
        yield
    finally:
        base.__iter__ = start
    workers = len(multiprocessing.active_children())
    has_its_workers = workers >= loader.num_workers and bool(workers) == bool(loader.num_workers)
    are_obeyed = [all(getattr(x, name) == y for name, y in settings.items()) for x in used]
    if not (any(are_obeyed) if used else has_its_workers):
        raise Refusal(
            f"--dataloader cannot take effect, since a {type(loader).__name__} ignores its "
            "settings; change them in your own code, as through --loader-arg"
        )


def with_worker_start(loader: Any, start: Callable[[], object]) -> Any:
    """Returns a copy whose workers first call `start`."""
    init = partial(_start_worker, start, loader.worker_init_fn)
    return with_settings(loader, {"worker_init_fn": init})


@contextmanager
def dropping_batches(loader: Any) -> Iterator[Any]:
    """Yields a copy that times each batch where it is made, and hands over only a `Fetched`."""
    originals = {} if loader.num_workers else _time_fetchers()
    try:
        yield with_settings(with_worker_start(loader, _time_fetchers), {"pin_memory": False})
    finally:
        for fetcher, fetch in originals.items():
            fetcher.fetch = fetch


def _start_worker(
    start: Callable[[], object], users_init: Callable[[int], object] | None, worker: int
) -> None:
    start()
    if users_init:
        users_init(worker)


def _time_fetchers() -> dict[Any, Any]:
    originals = {fetcher: fetcher.fetch for fetcher in fetchers()}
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
