"""How the time of a job's process divides between waiting for each loader and the steps."""

from msgspec import Struct, field
from msgspec.structs import replace

from dbthroughput.hook.events import BATCH, END, HAS_LEARNT, KINDS, START, USES_CUDA

_SHORTEST_STALL_NS, _BATCHES_IN_A_STALL, _BATCHES_BEFORE_A_STALL = 50_000_000, 10, 5
_FIRST_SLICE_NS, _MOST_SLICES = 250_000_000, 400


class StreamFacts(Struct, frozen=True, kw_only=True):
    file: str
    line: int
    name: str  # DataLoader, or that of the function
    dataset: str | None = None
    num_workers: int | None = None
    shuffles: bool = False
    is_iterable: bool = False
    is_on_main_thread: bool = True
    has_grad: bool = True


class Stream(Struct, eq=False):
    """The fetches from one loader, on one kind of thread, in one mode of autograd."""

    facts: StreamFacts
    started_ns: int | None = None  # on the monotonic clock
    batches: int = 0
    samples: int | None = None
    missed_batches: int = 0  # they are in `samples`, but their times are not known
    blocked_ns: int = 0
    first_batches: int = 0
    first_batch_ns: int = 0  # with the start and the end of each pass
    stalls: int = 0
    stall_ns: int = 0
    longest_stall_ns: int = 0
    steps: int = 0
    step_ns: int = 0
    # A loop that is left early shows no end of its last step, and a checkpoint may follow that.
    open_steps: int = 0
    open_step_ns: int = 0
    learning_steps: int = 0
    turns: int = 0  # the batches that came just after another loader's, in the middle of a pass
    uses_cuda: bool = False
    is_starting: bool = True
    history: dict[int, list[int]] = field(default_factory=dict)  # by slice: blocked, stepping

    @property
    def stepping_ns(self) -> float:
        """An open step counts as no longer than a usual one."""
        if not self.steps:
            return self.open_step_ns
        return self.step_ns + min(self.open_step_ns, self.open_steps * self.step_ns / self.steps)


class Timeline:
    """Adds up the fetches of one process, in memory that does not grow with their number."""

    def __init__(self, origin_ns: int) -> None:
        self.streams: dict[int, Stream] = {}
        self.slice_ns, self._origin_ns = _FIRST_SLICE_NS, origin_ns
        # The last fetch, and its end, on the main thread and on the others.
        self._last: dict[bool, tuple[Stream, int, int]] = {}

    def add(self, start: int, end: int, samples: int, number: int, flags: int) -> None:
        stream, kind, waited = self.streams[number], flags & KINDS, end - start
        last = self._last.get(is_main := stream.facts.is_on_main_thread)
        self._last[is_main] = stream, kind, end
        if last and last[1] == BATCH:
            self._add_step(last[0], last[2], start, is_open=kind == START)
            last[0].learning_steps += bool(flags & HAS_LEARNT)
        stream.started_ns = stream.started_ns or start
        stream.uses_cuda |= bool(flags & USES_CUDA)
        stream.samples = samples if samples >= 0 else None
        if kind != BATCH or stream.is_starting:
            stream.first_batch_ns += waited
            stream.first_batches += kind == BATCH
            stream.is_starting = kind in (START, END)
        else:
            stream.turns += bool(last and last[0] is not stream)
            if waited > _SHORTEST_STALL_NS:
                self._note_if_stall(stream, waited)
        stream.batches += kind == BATCH
        stream.blocked_ns += waited
        self._slice_at(stream, end)[0] += waited

    def skip(self, events: int, number: int) -> None:
        """So many were overwritten before they were read, by an event of that stream."""
        if number in self.streams:
            self.streams[number].missed_batches += events
        self._last.clear()

    def until(self, now: int, blocked_since: int, number: int) -> list[Stream]:
        """Returns copies, with the fetch or the step that is still going on."""
        copy = Timeline(self._origin_ns)
        copy.slice_ns = self.slice_ns
        for key, stream in self.streams.items():
            own = copy.streams[key] = replace(stream)
            own.history = {at: list(times) for at, times in stream.history.items()}
            copy._last |= {x: (own, *y[1:]) for x, y in self._last.items() if y[0] is stream}
        last = copy._last.get(True)
        if blocked_since and number in copy.streams and blocked_since >= (last[2] if last else 0):
            stream = copy.streams[number]
            batches, first_batches = stream.batches, stream.first_batches
            samples = -1 if stream.samples is None else stream.samples
            copy.add(blocked_since, max(now, blocked_since), samples, number, BATCH)
            stream.batches, stream.first_batches = batches, first_batches
        else:
            for stream, kind, end in copy._last.values():
                if kind == BATCH:
                    copy._add_step(stream, end, max(now, end), is_open=True)
        for stream in copy.streams.values():  # by the end of each slice, from here on
            stream.history = {(at + 1) * copy.slice_ns: x for at, x in stream.history.items()}
        return list(copy.streams.values())

    def _add_step(self, stream: Stream, start: int, end: int, is_open: bool) -> None:
        took = max(0, end - start)  # several threads may fetch at once
        if is_open:
            stream.open_steps += 1
            stream.open_step_ns += took
            took = min(took, stream.step_ns // stream.steps) if stream.steps else took
        else:
            stream.steps += 1
            stream.step_ns += took
        self._slice_at(stream, start + took)[1] += took

    def _note_if_stall(self, stream: Stream, waited: int) -> None:
        """Workers deliver in bursts, so a wait as long as a batch for each of them is usual."""
        steady = stream.batches - stream.first_batches - stream.stalls
        spent = stream.blocked_ns - stream.first_batch_ns - stream.stall_ns + stream.step_ns
        workers = stream.facts.num_workers or 0
        if steady < max(_BATCHES_BEFORE_A_STALL, 2 * workers):
            return
        if waited > max(_BATCHES_IN_A_STALL, 3 * workers) * spent / steady:
            stream.stalls += 1
            stream.stall_ns += waited
            stream.longest_stall_ns = max(stream.longest_stall_ns, waited)

    def _slice_at(self, stream: Stream, moment: int) -> list[int]:
        while (index := (moment - self._origin_ns) // self.slice_ns) >= _MOST_SLICES:
            self.slice_ns *= 2
            for each in self.streams.values():
                halves, each.history = each.history, {}
                for at, times in halves.items():
                    whole = each.history.setdefault(at // 2, [0, 0])
                    whole[:] = whole[0] + times[0], whole[1] + times[1]
        return stream.history.get(index) or stream.history.setdefault(index, [0, 0])
