"""A few samples take far longer than the rest, and hold up the batches behind them.

`explain` fetches such samples again, and names those that are slow again. A newer PyTorch can
deliver batches in the order in which they are ready.
"""

from typing import NamedTuple

from dbthroughput.training.profile import Profile
from dbthroughput.training.symptoms import Finding, Fix, Symptoms, largest, share_of
from dbthroughput.training.thresholds import (
    MOST_STRAGGLERS,
    MUCH,
    STRAGGLER_SECONDS,
    STRAGGLER_TIMES,
)
from dbthroughput.units import format_seconds

_NAMED = 5


class _Tail(NamedTuple):
    """The few samples that take far longer than the rest."""

    usual_seconds: float  # of the rest
    share: float  # of all the samples' time
    slowest: dict[str, list[float]]  # the seconds of each fetch, by index


def suspects(profile: Profile) -> list[int]:
    """Returns the indexes of slow samples that have been fetched only once."""
    slowest = tail.slowest if (tail := _tail_of(profile)) else {}
    return [int(x) for x, own in slowest.items() if len(own) == 1 and x.isdigit()][:_NAMED]


def find(symptoms: Symptoms) -> Finding | None:
    if not (tail := _tail_of(profile := symptoms.profile)):
        return None
    # Any sample can be slow once, on a busy machine or a cold disk.
    named = [(index, own[0]) for index, own in tail.slowest.items() if len(own) > 1][:_NAMED]
    # Another cause may have accounted for them, as for the misses of a cache of chunks.
    if not named or 1 - share_of(profile.spans()) + share_of(symptoms.spans) < MUCH:
        return None
    indexes = ", ".join(index for index, _ in named)
    what = (
        f"takes up to {format_seconds(named[0][1])} for a few samples, such as {indexes}, and "
        f"about {format_seconds(tail.usual_seconds)} for most: "
        f"they are {tail.share:.0%} of the time"
    )
    fix = Fix("Shrink, prepare or drop those samples.", (f"slow_indexes = [{indexes}]",))
    if symptoms.loader and symptoms.loader.in_order and symptoms.workers > 1:
        sentence = "Shrink or prepare those samples, or let other batches pass them."
        mind = "# The order of batches then differs from run to run, and slow samples come later."
        fix = Fix(sentence, (mind, "DataLoader(..., in_order=False)"))
    spans = largest(symptoms.spans, symptoms.place_of_span)
    # The other workers stand still meanwhile.
    cost = min(symptoms.waiting, tail.share * symptoms.busy * max(1, symptoms.workers))
    return Finding(what, symptoms.place_of(spans), cost, fix, spans)


def _tail_of(profile: Profile) -> _Tail | None:
    counts, total = sorted(profile.sample_seconds.items()), profile.sample_seconds.total()
    usual = next((x for x, _ in counts if 2 * sum(n for y, n in counts if y <= x) >= total), 0)
    least = max(STRAGGLER_SECONDS, STRAGGLER_TIMES * _seconds(usual))
    slow = [(bits, count) for bits, count in counts if _seconds(bits) >= least]
    if not 2 <= sum(count for _, count in slow) <= MOST_STRAGGLERS * total:
        return None
    share = sum(_seconds(x) * n for x, n in slow) / sum(_seconds(x) * n for x, n in counts)
    slowest = {index: own for index, own in profile.slowest.items() if own[0] >= least}
    return _Tail(_seconds(usual), share, slowest) if share >= MUCH else None


def _seconds(bits: int) -> float:
    """Returns the middle of the times whose microseconds have so many bits."""
    return 0.75e-6 * (1 << bits)
