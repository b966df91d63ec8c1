"""What a cause of a slow loader is recognised by, and what it then says."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from msgspec import Struct

from dbthroughput.training.messages import WhatIf
from dbthroughput.training.profile import (
    Holding,
    Line,
    LoaderSettings,
    Place,
    Profile,
    Span,
    own_place,
)
from dbthroughput.training.source import source_of
from dbthroughput.training.thresholds import BUSY_IF_BEHIND, BUSY_WORKERS, SLIGHT
from dbthroughput.training.timeline import Stream

Key = TypeVar("Key", bound=Hashable)

UNKNOWN = "unknown"  # the code of a costly line that no cause accounts for
_WORKERS_FOR_A_CORE = 4  # the most that we try, however much they wait


class Setting(NamedTuple):
    """An argument of the DataLoader for `explain` to try, and to raise while that helps."""

    name: str
    value: int
    most: int = 0
    workers: int = 0  # that a loader without any needs for it


class Fix(NamedTuple):
    """Advice in words. Only the user can tell whether an edit suits their code, so we make none."""

    sentence: str
    example: tuple[str, ...] = ()  # a few lines, which say what to mind
    trial: Setting | WhatIf | None = None  # that measures its gain


class Finding(NamedTuple):
    what: str  # follows the place, as in "train.py:31 opens ..."
    place: Place
    share: float | None  # of the job's time that a fix could save; None if the harm is another
    fix: Fix
    spans: Sequence[Span] = ()  # that it accounts for
    cause: str = ""
    is_general: bool = False  # its fix would help any slow loader
    is_vague: bool = False  # it could be said of most slow lines, so other causes come first
    stored_bytes: float = 0  # that its fix would keep for each sample, if memory cannot hold that
    is_wrong_result: bool = False  # the job trains on other data than it means to


class Symptoms(Struct, frozen=True, kw_only=True):
    profile: Profile
    spans: Sequence[Span]  # those that no other cause has accounted for
    stream: Stream  # of the training loader
    waiting: float  # the share of the job's time; without a step, it is all of it
    batch_seconds: float  # from one of the job's batches to the next
    has_steps: bool = True
    is_in_background: bool = False
    cpus: Sequence[int] = (0,)  # that we ourselves may use
    machine_cpus: int = 1
    cpu_quota: float | None = None
    free_memory: int = 0
    useless: frozenset[Setting | WhatIf] = frozenset()  # trials that have gained nothing
    repeats_order: bool = False  # a check of the data has seen two epochs in one order

    @property
    def loader(self) -> LoaderSettings | None:
        return self.profile.loader

    @property
    def workers(self) -> int:
        return self.loader.num_workers if self.loader else 0

    @property
    def batch_size(self) -> float:
        return self.profile.total("samples") / (self.profile.total("fetches") or 1) or 1

    @property
    def cores(self) -> float:
        return min(len(self.cpus), self.cpu_quota or len(self.cpus))

    @property
    def place(self) -> Place:
        """The line where the loader is made, or where the function of --fetch is defined."""
        return Place(self.stream.facts.file, self.stream.facts.line)

    @property
    def pass_seconds(self) -> float | None:
        stream = self.stream
        seen = stream.batches / stream.first_batches if stream.first_batches > 1 else None
        return (batches := stream.facts.batches or seen) and batches * self.batch_seconds

    @property
    def start_seconds(self) -> float:
        """The mean wait for an epoch's first batch, and for its end."""
        return self.stream.first_batch_ns / 1e9 / (self.stream.first_batches or 1)

    @property
    def bursts(self) -> int | None:
        """The batches that the loop takes at once, or during a stall, if its queue has fewer."""
        stream, step = self.stream, (1 - self.waiting) * self.batch_seconds
        at_once = stream.steps / stream.learning_steps if stream.learning_steps else 0
        stalls_weigh = 2 * stream.stall_ns > stream.blocked_ns and self.has_steps and step
        needed = max(
            round(at_once), math.ceil(stream.longest_stall_ns / 1e9 / step) if stalls_weigh else 0
        )
        return needed if needed > max(1, stream.facts.queue) else None

    def more_workers(self) -> Setting | None:
        """Returns as many as would feed the steps, within the cores, or more where they wait."""
        working = self.profile.busy + self.profile.helped
        most = max(1, round(self.cores / max(1 / _WORKERS_FOR_A_CORE, working)))
        step = (1 - self.waiting) * self.batch_seconds if self.has_steps else 0
        needed = math.ceil(self.making_seconds / step) if step else most
        count = min(most, max(needed, 2 * self.workers, 1))
        return Setting("num_workers", count, most) if self.loader and count > self.workers else None

    @property
    def making_seconds(self) -> float:
        """The time to make one batch."""
        return self.profile.total("all_seconds") / (self.profile.total("all_fetches") or 1)

    @property
    def busy(self) -> float:
        """The share of the job's time for which each worker is making a batch."""
        if not (self.workers or self.is_in_background):
            return self.waiting if self.has_steps else 1
        return min(1, self.making_seconds / max(1, self.workers) / self.batch_seconds)

    @property
    def restart_share(self) -> float:
        """The share of the job's time that restarting workers costs, beyond a first batch."""
        if not (self.loader and self.workers and self.pass_seconds and self.stream.passes > 1):
            return 0
        starting = max(0, self.start_seconds - self.making_seconds) / self.pass_seconds
        return 0 if self.loader.persistent_workers else min(self.waiting, starting)

    def cost(self, share: float) -> float:
        """Turns a share of the time to make batches into the share of the job's that it costs."""
        enough = min(BUSY_WORKERS, max(BUSY_IF_BEHIND, 1 - self.waiting))
        has_slack = self.workers and self.busy < enough * (1 - self.restart_share)
        return 0 if has_slack else min(self.waiting, share * self.busy)

    def finding(
        self, what: str, spans: Sequence[Span], fix: Fix, place: Place | None = None
    ) -> Finding:
        """Blames those spans, and by default the line that has most of them."""
        place = place or self.place_of(largest(spans, self.row_of))
        share, whose = share_of(spans), "workers'" if self.workers else "loading"
        there = largest((x for x in spans if self.place_of_span(x) == place), self.row_of)
        what += f": {share_of(there):.0%} of the {whose} time"
        if share >= share_of(there) + SLIGHT:
            what += f", and {share:.0%} with similar lines"
        return Finding(what, place, self.cost(share), fix, spans)

    def place_of(self, spans: Sequence[Span]) -> Place:
        return self.place_of_span(spans[0]) if spans else self.place

    def place_of_span(self, span: Span) -> Place:
        return own_place(span.stack) or self.place

    def row_of(self, span: Span) -> tuple[Place, str | None]:
        """Returns its row in the table of lines. Each transform under a line has its own."""
        return self.place_of_span(span), self.transform_of(span)

    def line_of(self, span: Span) -> Line:
        place = own_place(span.stack)
        return self.profile.lines.get(place, Line()) if place else Line()

    def for_a_batch(self, traced: float) -> float:
        """Turns a total of all the traces into that of one batch."""
        return traced / (self.profile.total("traced_fetches") or 1)

    def transform_of(self, span: Span) -> str | None:
        """Returns the class of the innermost callable object, if the user's code calls any.

        What PyTorch's fetcher itself calls is a dataset, or collates.
        """
        calls = [
            (caller.is_users, frame.function.rpartition("."))
            for caller, frame in pairwise(span.stack)
            if frame.function.endswith((".__call__", ".forward", "._wrapped_call_impl"))
        ]
        names = [owner for _, (owner, _, method) in calls if not method.endswith("_impl")]
        return names[-1] if names and any(is_users for is_users, _ in calls) else None

    def place_of_holding(self, holding: Holding) -> Place:
        found = source_of(holding.file).assignment(holding.owner, holding.attribute)
        return Place(holding.file, found.lineno) if found else self.place

    def calls(self, span: Span) -> list[str]:
        """Returns the functions under its last line of the user's, the outermost first.

        A sample of the stack shows no function in C, but then the line itself names it.
        """
        last = max((index for index, x in enumerate(span.stack) if x.is_users), default=-1)
        if beneath := [frame.function for frame in span.stack[last + 1 :]]:
            return beneath
        file, line = self.place_of_span(span)
        return list(source_of(file).calls_at(line, self.profile.names[file]).values())

    def under(self, pattern: str) -> list[Span]:
        """Returns the spans in which a function of such a name is at work."""
        return [span for span in self.spans if self.is_under(span, pattern)]

    def is_under(self, span: Span, pattern: str) -> bool:
        """Tells which library is at work. That may only choose among a cause's wordings."""
        return any(re.search(pattern, name) for name in self.calls(span))


def share_of(spans: Iterable[Span]) -> float:
    return min(1, sum(each.share for each in spans))


def grouped(spans: Iterable[Span], key: Callable[[Span], Key]) -> dict[Key, list[Span]]:
    """Groups spans by a key, with the largest group first."""
    groups = defaultdict(list)
    for span in spans:
        groups[key(span)].append(span)
    return dict(sorted(groups.items(), key=lambda pair: -share_of(pair[1])))


def largest(spans: Iterable[Span], key: Callable[[Span], Hashable]) -> list[Span]:
    return next(iter(grouped(spans, key).values()), [])
