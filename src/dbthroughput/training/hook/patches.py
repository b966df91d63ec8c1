"""Wraps the places where a job asks for a batch. Each wrapper passes everything on unchanged."""

from __future__ import annotations

import functools
import gc
import inspect
import os
import sys
import weakref
from contextlib import suppress
from itertools import count
from os.path import abspath
from time import monotonic_ns
from types import CodeType, FrameType, FunctionType, GeneratorType
from typing import Any, Callable, Iterator

from . import checking, handovers, loop, notes, opened_files, profiler, pytorch
from .events import BATCH, START
from .notes import guarded, note
from .objects import attribute, attributes, is_a, is_users
from .recorder import Pass, Recorder, Source, is_idle, thread, timed
from .stacks import Stacks, is_main_thread
from .trial import Trial

_WRAPPED = "_dbthroughput_wrapped"
_FRAMEWORKS = ("torch", "accelerate", "transformers", "lightning", "pytorch_lightning")
_OUR_PACKAGE = __name__.partition(".")[0]

# By the ids of living objects, since an attribute would be copied and pickled: where each
# DataLoader was made, and each iterator's pass.
_made: dict[int, tuple[weakref.ref[Any], tuple[str, int]]] = {}
_passes: dict[int, tuple[weakref.ref[Any], Pass]] = {}


def observe_pytorch(module: Any) -> None:
    """Wraps the DataLoader. This fails cleanly if its private classes have changed."""
    base, fetcher = module.DataLoader, module._utils.fetch._BaseDatasetFetcher
    iterator, trial = module._BaseDataLoaderIter, Trial.current
    make_fetcher, make_iterator, draw = fetcher.__init__, iterator.__init__, iterator._next_index
    checked: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()

    @functools.wraps(make_fetcher)
    def start_fetching(self: Any, dataset: Any, *arguments: Any, **keywords: Any) -> None:
        make_fetcher(self, dataset, *arguments, **keywords)
        # Where workers are threads, all threads get a worker's information.
        is_own = is_main_thread() and Recorder.current
        thread.is_worker = not is_own and module._utils.worker.get_worker_info() is not None
        guarded(opened_files.listen, dataset)
        if trial and trial.what_if:  # a worker may have been spawned, or started ahead
            trial.what_if.apply()

    @functools.wraps(make_iterator)
    def start_iterating(self: Any, loader: Any, *arguments: Any, **keywords: Any) -> None:
        pytorch.note_use(loader)
        if trial and (trial.check or trial.what_if) and not thread.is_worker:
            facts = _facts_of(loader, sys._getframe(1))
            if trial.number_of(facts) is not None and facts["kind"] != "iterable":
                checked[self] = facts
        make_iterator(self, loader, *arguments, **keywords)

    @functools.wraps(draw)
    def _next_index(self: Any) -> Any:
        if trial and trial.check and self in checked:
            return trial.check.next_indexes(self, checked[self], lambda: draw(self))
        indexes, own = draw(self), thread.fetching
        if trial and trial.what_if and self in checked:
            indexes = trial.what_if.next_indexes(checked[self], indexes)
        if own and type(indexes) is list and own.dataset == id(attribute(self, "_dataset")):
            own.sizes.append(len(indexes))
        return indexes

    def __init_subclass__(owner: type, /, **keywords: Any) -> None:
        super(base, owner).__init_subclass__(**keywords)
        guarded(_observe_making, owner)

    fetcher.__init__, iterator._next_index = start_fetching, _next_index
    base.__init_subclass__ = classmethod(__init_subclass__)
    _observe_making(base)
    if trial:
        iterator.__init__ = start_iterating
        handovers.observe()  # now, so that not even the first is missed
        # Killed processes leave their sockets behind, so those go into the trial's own folder.
        pytorch.settings_for_children().setdefault("tempdir", os.path.dirname(notes.FOLDER))
    if trial and trial.check:
        checking.seed_where_batches_are_made()
        checking.seed_globals(0)  # for a random split of the data
    start_profiling()
    note("Patched", may_repeat=True)


def _observe_making(owner: Any) -> None:
    """Wraps each subclass too, since torchdata's never calls the constructor of its base."""
    _observe_iterating(owner)
    for each in owner.__subclasses__():
        _observe_making(each)
    if not isinstance(make := vars(owner).get("__init__"), FunctionType):
        return

    @functools.wraps(make)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        make(self, *arguments, **keywords)
        if id(self) not in _made:
            guarded(_note_making, self, sys._getframe(1))

    owner.__init__ = __init__


def observe_accelerate(module: Any) -> None:
    """Wraps its loaders, which fetch ahead, and move each batch to the device."""
    for name in ("DataLoaderShard", "DataLoaderDispatcher"):
        _observe_iterating(getattr(module, name))

    @functools.wraps(send := module.send_to_device)
    def send_to_device(*arguments: Any, **keywords: Any) -> Any:
        start, batch = monotonic_ns(), send(*arguments, **keywords)
        thread.copying_ns += (monotonic_ns() - start) * bool(thread.fetching)
        return batch

    module.send_to_device = send_to_device


def hide_from_the_compiler(module: Any) -> None:
    """Keeps `torch.compile` from compiling our frames inside a compiled function."""
    folder = os.path.dirname(__file__)
    waiting = [x.__code__ for x in gc.get_objects() if type(x) is FunctionType]
    waiting = [code for code in waiting if code.co_filename.startswith(folder)]
    while waiting:
        module.skip_code(code := waiting.pop())
        waiting += (each for each in code.co_consts if type(each) is CodeType)


def observed_function(function: Any, name: str) -> Any:
    if is_a(function, staticmethod, classmethod):
        return type(function)(observed_function(function.__func__, name))
    start_profiling()
    source = Source(facts := facts_of_function(function, name))
    Stacks.defining.add(facts["file"])
    calls = Pass(source)

    @functools.wraps(function)
    def fetch(*arguments: Any, **keywords: Any) -> Any:
        call = functools.partial(function, *arguments, **keywords)
        if not is_idle():
            return call()
        if Trial.current:
            _take_over_if_told(facts, _Calls(functools.partial(fetch, *arguments, **keywords)))
        if inspect.isgeneratorfunction(function):
            return observed_pass(source, call)
        guarded(opened_files.listen, None)
        found = timed(calls, BATCH, call)
        return _Batches(found, Pass(source)) if type(found) is GeneratorType else found

    if Trial.current and Trial.current.check:
        checking.seed_globals(0)
    return fetch


def facts_of_function(function: Any, name: str) -> dict[str, Any]:
    """Returns the fields of `StreamFacts` for a loader that is no DataLoader."""
    function = function.__init__ if is_a(function, type) else function
    code = getattr(inspect.unwrap(function), "__code__", None)
    file, line = (abspath(code.co_filename), code.co_firstlineno) if code else ("", 0)
    return {"file": file, "line": line, "name": name}


def observed_pass(source: Source, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    """Starts a pass of a loader that is no DataLoader."""
    guarded(opened_files.listen, None)
    own = Pass(source)
    return _Batches(timed(own, START, start), own)


def _take_over_if_told(facts: dict[str, Any], loader: Any) -> None:
    trial = Trial.current
    if trial and trial.settings["takes_over"] and trial.number_of(facts) == 0:
        trial.settings["takes_over"] = False
        loop.take_over(loader)


def start_profiling() -> None:
    if notes.setting("profiles"):
        profiler.start(os.path.join(notes.FOLDER, notes.REPORTS))


class _Calls:
    """The function of `--fetch` as a loader."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call

    def __iter__(self) -> Iterator[Any]:
        with suppress(StopIteration):  # it may be an iterator's __next__
            while type(found := self.call()) is not _Batches:
                yield found
            yield from found


class _Batches:
    """Stands in for an iterator whose class we cannot change, such as a generator."""

    def __init__(self, batches: Iterator[Any], own: Pass) -> None:
        self._dbthroughput = batches, own

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        batches, own = self._dbthroughput
        return timed(own, BATCH, batches.__next__) if is_idle() else next(batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_dbthroughput")[0], name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._dbthroughput[0])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles the bare iterator, so that a checkpoint loads without us."""
        return iter, self._dbthroughput[:1]


def _observe_iterating(owner: type) -> None:
    start = vars(owner).get("__iter__")
    if not isinstance(start, FunctionType) or hasattr(start, _WRAPPED):
        return

    @functools.wraps(start)
    def __iter__(self: Any) -> Any:
        # A subclass may start its base's iterator ahead, and keep that for all its epochs.
        is_inner = hasattr(outer := type(self).__iter__, _WRAPPED) and outer is not __iter__
        if is_inner or not (is_idle() and (own := guarded(_new_pass, self, sys._getframe(1)))):
            return start(self)
        _take_over_if_told(own.source.facts, self)
        batches = timed(own, START, lambda: start(self))
        if not isinstance(getattr(type(batches), "__next__", None), FunctionType):
            return _Batches(batches, own)
        guarded(_observe_advancing, batches, own)
        return batches

    setattr(__iter__, _WRAPPED, None)
    owner.__iter__ = __iter__  # type: ignore[attr-defined]


def _observe_advancing(batches: Any, own: Pass) -> None:
    """Times the iterator by patching its class. Frameworks would notice a wrapper."""
    owner: Any = next(each for each in type(batches).__mro__ if "__next__" in vars(each))
    advance, key = owner.__next__, id(batches)
    _passes[key] = weakref.ref(batches, functools.partial(_passes.pop, key)), own
    if hasattr(advance, _WRAPPED):
        return

    @functools.wraps(advance)
    def __next__(self: Any) -> Any:
        found = _passes.get(id(self)) if is_idle() else None
        return timed(found[1], BATCH, lambda: advance(self)) if found else advance(self)

    setattr(__next__, _WRAPPED, None)
    owner.__next__ = __next__


def _note_making(loader: Any, caller: FrameType) -> None:
    place, key, dataset = _place_of(caller), id(loader), attribute(loader, "dataset")
    others = {id(attribute(each(), "dataset")): own for each, own in list(_made.values())}
    if id(dataset) not in others:
        # Its length would tell it apart best, but only the user's code knows that.
        taken = set(map(pytorch.dataset_names.get, others))
        names = (f"{type(dataset).__name__} of line {place[1]}, {number}" for number in count(1))
        pytorch.dataset_names[id(dataset)] = next(name for name in names if name not in taken)
    elif _package_of(caller) in _FRAMEWORKS:  # which make a loader again, with another sampler
        place = others[id(dataset)]
    _made[key] = weakref.ref(loader, functools.partial(_made.pop, key)), place
    if Trial.current:
        Trial.current.configure(loader, place)


def _new_pass(loader: Any, caller: FrameType) -> Pass:
    inner = attributes(loader).get("base_dataloader", loader)
    facts, size = _facts_of(inner, caller), pytorch.declared_size(inner)
    source = Source(facts, size)
    is_batched = attribute(inner, "batch_sampler") is not None and facts["kind"] != "iterable"
    is_told = is_batched and source.given_size in (None, size) and pytorch.iterates_plainly(loader)
    return Pass(source, id(attribute(inner, "dataset")) if is_told else None)


def _facts_of(loader: Any, caller: FrameType) -> dict[str, Any]:
    """Returns the fields of `StreamFacts`."""
    file, line = _made[id(loader)][1] if id(loader) in _made else _place_of(caller)
    facts, dataset = pytorch.facts_of(loader), attribute(loader, "dataset")
    return {
        "file": file,
        "line": line,
        **facts,
        "name": "DataLoader",
        "dataset": pytorch.name_of(dataset),
        "kind": facts["dataset"],
        "batches": pytorch.length_of(loader) if Trial.current else None,
    }


def _place_of(innermost: FrameType) -> tuple[str, int]:
    """Prefers the user's own files to installed ones, and those to the frameworks."""
    frames, frame = [], innermost
    while frame:
        frames.append(frame)
        frame = frame.f_back  # type: ignore[assignment]

    def distance(frame: FrameType) -> int:
        file = frame.f_code.co_filename
        is_installed = "-packages/" in file
        if _package_of(frame) in (*_FRAMEWORKS, _OUR_PACKAGE):
            return 2
        return 1 if is_installed else 2 * (not is_users(file))

    found = min(frames, key=distance)
    return abspath(found.f_code.co_filename), found.f_lineno


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


Recorder.on_background_fetch = handovers.observe
