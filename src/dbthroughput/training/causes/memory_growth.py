"""A loader's memory grows with each sample: it keeps them, or its forked workers copy a large list
page by page as they count references to its items.

It is reported if the growth goes on, even if the job keeps up, with the time that the free memory
would last.
"""

from itertools import pairwise

from dbthroughput.training.profile import Reading
from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import (
    BATCHES_IN_FLIGHT,
    LARGE_GROWTH,
    LONG_GROWTH,
    MANY_ITEMS,
    NOTABLE_GROWTH,
)
from dbthroughput.units import format_bytes, format_long_time

_CONTAINERS = ("builtins.list", "builtins.dict", "builtins.tuple", "builtins.set")


def find(symptoms: Symptoms) -> Finding | None:
    profile, loader = symptoms.profile, symptoms.loader
    # The first batch has allocated what all will need.
    readings = max((x for x in profile.memory.values() if len(x) > 1), key=_growth, default=None)
    if not readings or _growth(readings) < NOTABLE_GROWTH + BATCHES_IN_FLIGHT * profile.batch.bytes:
        return None
    if not _goes_on(readings, symptoms.free_memory):
        return None
    kept = max(profile.growing.values(), key=lambda x: x.length or 0, default=None)
    held = (x for x in profile.holdings.values() if x.type in _CONTAINERS and symptoms.workers)
    copied = max(
        (x for x in held if (x.length or 0) >= MANY_ITEMS),
        key=lambda x: x.length or 0,
        default=None,
    )
    if kept:
        how = f"keeps ever more in self.{kept.attribute}"
        line = (
            f"# Bound self.{kept.attribute}, as with functools.lru_cache(maxsize=...), or drop it."
        )
        fix = Fix("Keep only as much as fits.", (line,))
    elif copied:
        name = f"self.{copied.attribute}"
        how = f"holds {copied.length:,} Python objects in {name}, which each worker copies"
        lines = (
            "# For numbers or text of one type. An array makes one type of a mixture.",
            f"{name} = numpy.array({name})",
        )
        fix = Fix("Hold them in a NumPy or Arrow array, which workers share.", lines)
    elif symptoms.workers:  # without workers, it may be the model's
        how = "has workers that keep something of each sample"
        fix = Fix("Find what they keep, and bound it.", ("# Look for a global list or cache.",))
    else:
        return None
    for_a_sample = _pace(readings)
    lasts = symptoms.free_memory / (for_a_sample * symptoms.batch_size / symptoms.batch_seconds)
    what = (
        f"{how}: memory grows by {format_bytes(round(for_a_sample))} a sample, and at that rate "
        f"the free {format_bytes(symptoms.free_memory)} run out in {format_long_time(lasts)}"
    )
    restarts_workers = symptoms.workers and loader and not loader.persistent_workers
    if restarts_workers and (symptoms.pass_seconds or lasts) < lasts:
        what += ", unless an epoch ends first, as it does now"
    holding = kept or copied
    place = symptoms.place_of_holding(holding) if holding else symptoms.place_of(symptoms.spans)
    return Finding(what, place, None, fix)


def _growth(readings: list[Reading]) -> int:
    return readings[-1].private_bytes - readings[0].private_bytes


def _pace(readings: list[Reading]) -> float:
    """Returns the bytes of growth for each sample."""
    return _growth(readings) / max(1, readings[-1].samples - readings[0].samples)


def _goes_on(readings: list[Reading], free_memory: int) -> bool:
    """Returns whether memory grows in both of the run's last quarters.

    A bounded buffer stops growing, and a heap that fragments grows only now and then.
    """
    end, samples = readings[-1].samples, readings[-1].samples - readings[0].samples
    marks = [max(x for x in readings if x.samples <= end - samples * y / 4) for y in (2, 1, 0)]
    paces = [_pace(list(pair)) for pair in pairwise(marks) if pair[0] != pair[1]]
    is_long = samples >= LONG_GROWTH or _growth(readings) >= LARGE_GROWTH * free_memory
    return len(readings) > 2 and is_long and 3 * min(paces, default=0) > _pace(readings)
