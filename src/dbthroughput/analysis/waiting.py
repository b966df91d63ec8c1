"""What `watch` concludes: which loaders train, and how long the loop waits for them."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from dbthroughput.analysis.warnings import OF_A_WATCH
from dbthroughput.analysis.watched import JobLoader, Rank, Training, WaitingGate, Watch
from dbthroughput.measure.jobs.recording import Process
from dbthroughput.measure.jobs.streams import Stream
from dbthroughput.units import format_rate, spell_share

_ADDITIVE = ("items", "items_per_second", "disk_bytes", "worker_cpu_seconds", "worker_memory_bytes")
_FEWEST_TURNS = 3
_CLEARLY_MORE, _NOTABLE_LEAD = 1.5, 0.03


def training_among(streams: Sequence[Stream]) -> list[Stream]:
    """Picks the streams of one process that feed its training, by what the job does with them.

    Autograd tells best. Without it, as under JAX, training shuffles, and reads the most.
    """
    learning = [each for each in streams if _learns(each)]
    candidates = learning or [x for x in streams if x.facts.has_grad and x.facts.is_on_main_thread]
    candidates = [each for each in candidates if each.facts.shuffles] or candidates
    if not candidates:
        return []
    main = max(candidates, key=lambda each: each.batches)
    return [
        each
        for each in streams
        if each is main
        or (each in candidates and (learning or _is_made_again(each, main)))
        or _takes_turns(each, main)
    ]


def _learns(stream: Stream) -> bool:
    """A training step may follow the last batch of an evaluation, but not most of them."""
    return stream.learning_steps > (0 if stream.facts.has_grad else stream.steps / 2)


def _is_made_again(stream: Stream, main: Stream) -> bool:
    """Such is a loader for each epoch, over data that changes."""
    ours, theirs = (replace(each.facts, dataset=None) for each in (stream, main))
    return ours == theirs and ours.shuffles


def _takes_turns(stream: Stream, main: Stream) -> bool:
    """Such is the second loader of a zip."""
    is_alike = (
        stream.facts.has_grad and stream.facts.is_on_main_thread == main.facts.is_on_main_thread
    )
    later = stream.batches - stream.first_batches
    return is_alike and stream.turns >= max(_FEWEST_TURNS, later / 2)


def ranks_of(
    processes: Iterable[Process], host: str, origin_ns: int
) -> tuple[list[Rank], list[JobLoader]]:
    """Processes of one rank count as one, as after a restart."""
    by_rank: dict[int, list[Process]] = {}
    for process in processes:
        by_rank.setdefault(process.rank or 0, []).append(process)
    ranks, loaders = [], []
    for number, own in sorted(by_rank.items()):
        training = [stream for each in own for stream in training_among(each.streams)]
        if sum(each.stepping_ns for each in training):
            ranks.append(_rank(number, host, own, training, origin_ns))
        whole = sum(each.blocked_ns + each.stepping_ns for each in training)
        streams = [stream for each in own for stream in each.streams]
        # What a thread has fetched shows again where the loop takes it.
        taken = {replace(x.facts, has_grad=True) for x in streams if x.facts.is_on_main_thread}
        for stream in streams:
            on_main = replace(stream.facts, has_grad=True, is_on_main_thread=True)
            if stream in training:
                loaders.append(_loader(stream, "train", number, whole))
            elif stream.facts.is_on_main_thread and stream.blocked_ns:
                spent = stream.blocked_ns + stream.stepping_ns
                loaders.append(_loader(stream, "validation", number, spent))
            elif on_main not in taken and stream.batches:
                role: Any = "train" if stream.facts.shuffles or not training else "validation"
                loaders.append(_loader(stream, role, number, None))
    return ranks, _by_line(loaders)


def _by_line(loaders: Iterable[JobLoader]) -> list[JobLoader]:
    """The training loaders that one line made count as one. Their waiting is of one whole."""
    found: dict[object, JobLoader] = {}
    for index, each in enumerate(loaders):
        key = (
            (each.file, each.line, each.rank, each.in_background) if each.role == "train" else index
        )
        if known := found.get(key):
            each = replace(known, **_added([known, each], ["waiting", "items", "batches"]))
        found[key] = each
    return sorted(found.values(), key=lambda each: (each.role, each.rank))


def _added(parts: Sequence[object], names: Iterable[str]) -> dict[str, Any]:
    columns = {name: [getattr(each, name) for each in parts] for name in names}
    return {name: None if None in own else sum(own) for name, own in columns.items()}


def _loader(
    stream: Stream, role: Literal["train", "validation"], rank: int, whole_ns: float | None
) -> JobLoader:
    facts = stream.facts
    return JobLoader(
        role=role,
        file=facts.file,
        line=facts.line,
        name=facts.name,
        rank=rank,
        waiting=stream.blocked_ns / whole_ns if whole_ns else None,
        items=stream.samples,
        batches=stream.batches + stream.missed_batches or None,
        num_workers=facts.num_workers,
        in_background=not facts.is_on_main_thread,
    )


def _rank(
    number: int, host: str, processes: Sequence[Process], streams: Sequence[Stream], origin_ns: int
) -> Rank:
    def total(name: str) -> Any:
        return sum(getattr(stream, name) for stream in streams)

    blocked, stepping = total("blocked_ns"), total("stepping_ns")
    steady = blocked - total("first_batch_ns") - total("stall_ns")
    # Loaders that take turns share each step.
    leading = [x for x in streams if x.turns < x.batches / 2] or [
        max(streams, key=lambda x: x.batches)
    ]
    steps, firsts = sum(x.batches for x in leading), total("first_batches")
    counts = [stream.samples for stream in streams]
    items = None if None in counts else total("samples")
    seen = total("batches") / (total("batches") + total("missed_batches") or 1)
    starts = [stream.started_ns for stream in streams if stream.started_ns]
    uses = [each.use for each in processes if each.use]
    has_workers = any(each.cpu_seconds for each in uses)
    waiting, core_time = blocked / (blocked + stepping), max(x.core_time for x in processes)
    uses_cuda = any(stream.uses_cuda for stream in streams)
    return Rank(
        rank=number,
        host=host,
        waiting=waiting,
        steady_waiting=steady / (steady + stepping) if steps else None,
        seconds=(blocked + stepping) / 1e9 / (seen or 1),
        items=items,
        items_per_second=items and items * seen / (blocked + stepping) * 1e9,
        step_seconds=stepping / steps / 1e9 if steps else None,
        step_queuing=core_time.step_queuing(waiting) if has_workers else None,
        step_cores=None if uses_cuda else core_time.step_cores(waiting),
        startup_seconds=max(0, min(starts) - origin_ns) / 1e9 if starts else None,
        epochs=firsts or None,
        first_batch_seconds=total("first_batch_ns") / firsts / 1e9 if firsts else None,
        stalls=total("stalls") if steps else None,
        stall_seconds=total("stall_ns") / 1e9 if steps else None,
        longest_stall_seconds=max(x.longest_stall_ns for x in streams) / 1e9 or None,
        is_upper_bound=uses_cuda,
        disk_bytes=sum(each.fetched_bytes for each in uses) if uses else None,
        worker_cpu_seconds=sum(each.cpu_seconds for each in uses) if has_workers else None,
        worker_memory_bytes=max(each.peak_memory for each in processes) or None,
        history=_history(streams),
    )


def _history(streams: Sequence[Stream]) -> tuple[tuple[float, float], ...]:
    slices: dict[int, list[int]] = {}
    for end, (blocked, stepping) in (entry for x in streams for entry in x.history.items()):
        own = slices.setdefault(end, [0, 0])
        own[:] = own[0] + blocked, own[1] + stepping
    return tuple((end / 1e9, x[0] / sum(x)) for end, x in sorted(slices.items()) if sum(x))


def concluded(watch: Watch) -> Watch:
    """Fills in what follows from its ranks and loaders."""
    summary, slowest = Training(), None
    if ranks := watch.ranks:
        # The others wait for the slowest inside their steps.
        first, *others = sorted(ranks, key=lambda each: -(each.waiting or 0))
        fields = {name: getattr(first, name) for name in Training.__struct_fields__}
        summary = Training(**fields | _added(ranks, _ADDITIVE))
        least = max((each.waiting or 0 for each in others[-1:]), default=1)
        if (first.waiting or 0) > max(_CLEARLY_MORE * least, least + _NOTABLE_LEAD):
            slowest = first.rank
    watch = replace(watch, summary=summary, slowest_rank=slowest)
    found = filter(None, (check(watch) for check in OF_A_WATCH))
    warnings = {each.code: each for each in (*watch.warnings, *found)}
    return replace(
        watch, warnings=tuple(warnings.values()), gate=watch.gate and _gate(watch, watch.gate)
    )


def _gate(watch: Watch, gate: WaitingGate) -> WaitingGate:
    waiting, limit = watch.summary.waiting, spell_share(gate.max_waiting)
    verdict: Literal["pass", "fail", "inconclusive"] = "inconclusive"
    if waiting is None:
        reason = "the waiting is unknown"
    elif not watch.complete:
        reason = "the job was not seen to its end"
    elif waiting <= gate.max_waiting:
        verdict, reason = "pass", f"waiting {format_rate(100 * waiting)}% is within {limit}"
    elif watch.summary.is_upper_bound:
        reason = f"under CUDA, {format_rate(100 * waiting)}% is only an upper bound of the waiting"
    else:
        verdict, reason = (
            "fail",
            f"waiting {format_rate(100 * waiting)}% is above --max-waiting {limit}",
        )
    return replace(gate, verdict=verdict, reason=reason)


def merged(documents: Sequence[Any]) -> list[Any]:
    """Joins the results of a job's hosts, which are known by having different ranks."""
    kept: list[Any] = []
    for document in documents:
        mates = (at for at, other in enumerate(kept) if _are_of_one_job(other, document))
        if (at := next(mates, None)) is None:
            kept.append(document)
            continue
        first = kept[at]
        kept[at] = concluded(
            replace(
                first,
                ranks=tuple(sorted((*first.ranks, *document.ranks), key=lambda x: x.rank)),
                loaders=tuple(
                    sorted((*first.loaders, *document.loaders), key=lambda x: (x.role, x.rank))
                ),
                warnings=(*first.warnings, *document.warnings),
                complete=first.complete and document.complete,
                exit_status=first.exit_status or document.exit_status,
            )
        )
    return kept


def _are_of_one_job(one: object, other: object) -> bool:
    if not (isinstance(one, Watch) and isinstance(other, Watch) and one.ranks and other.ranks):
        return False
    places = [
        {(x.line, x.name) for x in each.loaders if x.role == "train"} for each in (one, other)
    ]
    return places[0] == places[1] and not {x.rank for x in one.ranks} & {
        x.rank for x in other.ranks
    }
