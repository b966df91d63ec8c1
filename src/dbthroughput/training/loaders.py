"""Decides which of a job's loaders train, for `watch` and for trials."""

import time
from collections.abc import Iterable, Sequence

from msgspec.structs import asdict, replace

from dbthroughput.training.hook.trial import key_of
from dbthroughput.training.messages import LoaderKey
from dbthroughput.training.recording import Process
from dbthroughput.training.thresholds import DOUBT_SECONDS, FEW, FEWEST_BATCHES
from dbthroughput.training.timeline import Stream


def training_among(streams: Sequence[Stream]) -> list[Stream]:
    """Returns the streams of one process that feed its training, with the main one first.

    Autograd tells best. Without it, as under JAX, training shuffles, and reads the most.
    """
    learning = [each for each in streams if _learns(each)]
    candidates = learning or [x for x in streams if x.facts.has_grad and x.facts.is_on_main_thread]
    candidates = [each for each in candidates if each.facts.shuffles] or candidates
    if not candidates:
        return []
    main = max(candidates, key=lambda each: (each.batches, each.open_step_ns))
    alike = [each for each in candidates if learning or _is_made_again(each, main)]
    others = (each for each in streams if each in alike or _takes_turns(each, main))
    return [main, *(each for each in others if each is not main)]


def is_certain(main: Stream, is_named: bool) -> bool:
    """Returns whether a job that goes on is unlikely to show a better training loader.

    `is_named` says that the user has named it, with `--fetch`.
    """
    if main.learning_steps or is_named:
        return main.batches >= FEWEST_BATCHES or has_had_its_time(main)
    return main.passes > FEW or has_had_its_time(main)


def has_had_its_time(main: Stream) -> bool:
    return time.monotonic_ns() - (main.started_ns or 0) > 1e9 * DOUBT_SECONDS


def key_for(stream: Stream) -> LoaderKey:
    """Returns what a later start of the job knows this stream by."""
    return *key_of(asdict(stream.facts)), stream.facts.has_grad


def is_handed_over(main: Stream, processes: Iterable[Process]) -> bool:
    """Returns whether a background thread fetches its batches, and hands them to the loop."""
    others = (x.facts for each in processes for x in each.streams if not x.facts.is_on_main_thread)
    return any((each.file, each.line) == (main.facts.file, main.facts.line) for each in others)


def why_no_training(processes: Iterable[Process]) -> str | None:
    """Says why no loader counts as training. Returns None if none has fetched at all."""
    streams = [each for process in processes for each in process.streams if each.blocked_ns]
    if any(not each.facts.is_on_main_thread for each in streams):
        return (
            "Only a background thread asks for batches, and we did not see the loop take them from "
            "it. Name the function in which the loop gets a batch: --fetch FILE.py:FUNCTION"
        )
    if streams:
        return (
            "Batches were fetched only under no_grad, or none was followed by a step, so nothing "
            "looked like training. If it has a loop without a DataLoader, give --fetch "
            "FILE.py:FUNCTION"
        )
    return None


def _learns(stream: Stream) -> bool:
    """Returns whether it feeds training. One step after an evaluation does not count."""
    return stream.learning_steps > (0 if stream.facts.has_grad else stream.steps / 2)


def _is_made_again(stream: Stream, main: Stream) -> bool:
    """Returns whether one line makes both, as for each epoch over data that changes."""
    ours, theirs = (replace(each.facts, dataset=None, batches=None) for each in (stream, main))
    return ours == theirs and ours.shuffles


def _takes_turns(stream: Stream, main: Stream) -> bool:
    """Returns whether this loader alternates with the main one, as in `zip(a, b)`."""
    is_alike = (
        stream.facts.has_grad and stream.facts.is_on_main_thread == main.facts.is_on_main_thread
    )
    return is_alike and stream.turns >= max(FEW, (stream.batches - stream.first_batches) / 2)
