"""Finds a job's loaders, and their waiting, in samples of its main thread's stack.

A stack shows neither batches nor the mode of autograd. So a loader is known by the line that
fetches, and its steps are the samples at that line or a later one of the same call.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from dbthroughput.system.reference import Reference
from dbthroughput.training.thresholds import SLIGHT
from dbthroughput.training.timeline import Stream, StreamFacts

_LOADERS = re.compile(r"(torch/utils/data/dataloader|accelerate/data_loader)\.py$")
_VALIDATING = re.compile(r"(^|_)(val|valid|validate|validation|eval|evaluate|evaluation)(_|$)")


class StackFrame(NamedTuple):
    name: str
    file: str
    line: int


Stack = tuple[StackFrame, ...]  # the outermost frame comes first


class _Place(NamedTuple):
    """A line that fetches."""

    callers: Stack
    frame: StackFrame
    is_named_validation: bool

    def leads(self, stack: Stack) -> bool:
        """Returns whether the stack is at this line, or a later one of the same call."""
        depth, own = len(self.callers), self.frame
        if len(stack) <= depth or stack[:depth] != self.callers:
            return False
        other = stack[depth]
        return (other.name, other.file) == (own.name, own.file) and other.line >= own.line

    def precedes(self, other: "_Place") -> bool:
        """Returns whether the other is a later line of the same call."""
        is_alike = self.is_named_validation == other.is_named_validation
        return (
            is_alike and other != self and other.callers == self.callers and self.leads(other.stack)
        )

    @property
    def stack(self) -> Stack:
        return (*self.callers, self.frame)


def streams_in(stacks: Sequence[Stack], fetch: str | None, sample_ns: float) -> list[Stream]:
    """Finds the loaders in stacks that are in the order of time. `fetch` is --fetch."""
    is_fetching, stacks = _fetching(fetch), _whole(stacks)
    blocked, steps, early = Counter[_Place](), Counter[Stack](), Counter[Stack]()
    has_started = False
    for stack in stacks:
        if any(frame.name == "_worker_loop" for frame in stack):
            return []
        if place := _place_of(stack, is_fetching):
            blocked[place] += 1
        has_started = has_started or bool(place) or _learns(stack)
        if not place:
            (steps if has_started else early)[stack] += 1
    stepping, learning = Counter[_Place | None](), Counter[_Place | None]()
    for stack in steps | early:
        if (owner := _owner(stack, blocked)) or not _is_named_validation(stack):
            # What came before any sign of a loop, and belongs to none, is the job's start.
            count = steps[stack] + (early[stack] if owner else 0)
            stepping[owner] += count
            learning[owner] += count * _learns(stack)
    # The job runs on while its stack is read, so now and then a fetch appears under another line.
    rare = {place for place, count in blocked.items() if count < SLIGHT * len(stacks)}
    for place in sorted(rare, key=blocked.__getitem__):
        # It was misread if another line leads it, or if it has no steps of its own.
        mates = [
            x for x in blocked if x.precedes(place) or (place.precedes(x) and not stepping[place])
        ]
        if mate := max(mates, key=blocked.__getitem__, default=None):
            for counts in (blocked, stepping, learning):
                counts[mate] += counts.pop(place, 0)
    # Steps that follow no fetching line, as where a helper fetches, go to the longest wait.
    if first := next((x for x, _ in blocked.most_common() if not x.is_named_validation), None):
        stepping[first] += stepping.pop(None, 0)
        learning[first] += learning.pop(None, 0)
    name = Reference.parse(fetch).name or "DataLoader"
    return [
        Stream(
            StreamFacts(
                file=x.frame.file, line=x.frame.line, name=name, has_grad=not x.is_named_validation
            ),
            blocked_ns=round(count * sample_ns),
            open_step_ns=round(stepping[x] * sample_ns) or 1,  # a starved job's may all be missed
            learning_steps=learning[x] * (not x.is_named_validation),
            turns=count * any(x.precedes(y) and stepping[y] > stepping[x] for y in blocked),
        )
        for x, count in blocked.most_common()
    ]


def _whole(stacks: Sequence[Stack]) -> list[Stack]:
    """Drops stacks without the usual root, as of a generator that yielded while it was read."""
    roots = Counter((stack[0].name, stack[0].file) for stack in stacks if stack)
    usual = max(roots, key=roots.__getitem__, default=None)
    return [stack for stack in stacks if stack and (stack[0].name, stack[0].file) == usual]


def _owner(step: Stack, places: Iterable[_Place]) -> _Place | None:
    role = _is_named_validation(step)
    leading = (x for x in places if x.is_named_validation == role and x.leads(step))
    return max(leading, key=lambda x: (len(x.callers), x.frame.line), default=None)


def _place_of(stack: Stack, is_fetching: Callable[[StackFrame], bool]) -> _Place | None:
    depth = next((at for at, frame in enumerate(stack) if is_fetching(frame)), None)
    if depth is None:
        return None
    own = [at for at in range(depth) if "-packages/" not in stack[at].file]
    last = own[-1] if own else max(0, depth - 1)
    return _Place(stack[:last], stack[last], _is_named_validation(stack[:depth]))


def _fetching(fetch: str | None) -> Callable[[StackFrame], bool]:
    named = Reference.parse(fetch)
    ending = Path(named.source).name if named.is_file else named.source.replace(".", "/") + ".py"

    def is_fetching(frame: StackFrame) -> bool:
        if fetch and frame.name == named.own_name and frame.file.endswith(ending):
            return True
        return frame.name in ("__next__", "__iter__") and bool(_LOADERS.search(frame.file))

    return is_fetching


def _is_named_validation(stack: Stack) -> bool:
    return any(_VALIDATING.search(frame.name) for frame in stack)


def _learns(stack: Stack) -> bool:
    return any(frame.name == "backward" for frame in stack)
