"""The loop fetches in bursts, or the loader stalls now and then, and the queue of batches runs dry.

A queue that is long enough to cover that is tried.
"""

import math

from dbthroughput.training.symptoms import Finding, Fix, Setting, Symptoms

_LONGEST = 1024  # that --dataloader takes


def find(symptoms: Symptoms) -> Finding | None:
    needed, stream, workers = symptoms.bursts, symptoms.stream, max(1, symptoms.workers)
    # No queue helps unless the workers have time to fill it. Without any, only stalls call for one.
    idle = min(symptoms.waiting, 1 - symptoms.busy)
    can_queue = symptoms.workers or 2 * stream.stall_ns > stream.blocked_ns
    if not (needed and symptoms.loader and idle and can_queue):
        return None
    factor, queue = min(_LONGEST, math.ceil(needed / workers)), stream.facts.queue
    fix = Fix(
        "Let the workers run further ahead, which takes that many batches of memory.",
        (f"DataLoader(..., num_workers={workers}, prefetch_factor={factor})",),
        Setting("prefetch_factor", factor, min(_LONGEST, 2 * factor), int(not symptoms.workers)),
    )
    held = f"at most {queue} batches" if queue else "no batch"
    what = f"holds {held} ready, where it takes {needed} to keep the loop fed"
    return Finding(what, symptoms.place, idle, fix)
