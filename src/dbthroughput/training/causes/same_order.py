"""Two epochs have their samples in the same order, although the loader should shuffle.

It is reported even if the job keeps up. The sampler must be told each epoch, with `set_epoch`.
"""

from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import FEW

_FIX = Fix(
    "Call the sampler's set_epoch before each epoch, or stop seeding it alike for each.",
    ("for epoch in range(epochs):", "    loader.sampler.set_epoch(epoch)"),
)


def find(symptoms: Symptoms) -> Finding | None:
    if not (symptoms.loader and symptoms.loader.should_shuffle):
        return None
    digests = symptoms.profile.digests
    first = next(iter(digests), None)
    starts = [
        tuple(own[:FEW])
        for each, own in digests.items()
        if first and (each.rank, each.worker) == (first.rank, first.worker)
        if len(own) >= FEW
    ]
    is_seen = len(starts) > 1 == len(set(starts)) and symptoms.stream.first_batches > 1
    if not (is_seen or symptoms.repeats_order):
        return None
    what = "gives its samples in the same order in each epoch, although it should shuffle"
    return Finding(what, symptoms.place, None, _FIX, is_wrong_result=True)
