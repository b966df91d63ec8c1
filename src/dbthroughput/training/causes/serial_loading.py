"""The loop makes each batch itself, and only then takes its step.

A DataLoader is tried with workers. Where the step needs the same cores, they can slow the job.
"""

from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.units import format_seconds

MIND_WORKERS = (
    "# Each worker copies the dataset. It must not share an open file or a random generator with",
    "# the others, and an IterableDataset must give each its own part. explain checks for these.",
)
_IN_A_THREAD = (
    "# The thread must not share a buffer or a random generator with the step. In the loop, with",
    "# pool = concurrent.futures.ThreadPoolExecutor(1):",
    "batch, coming = coming.result(), pool.submit(next, batches)",
)


def find(symptoms: Symptoms) -> Finding | None:
    waiting = symptoms.waiting
    if symptoms.workers or symptoms.is_in_background or not symptoms.has_steps:
        return None
    setting = symptoms.more_workers()
    sentence = "Make the next batch during the step"
    if setting:
        fix = Fix(f"{sentence}, in workers.", MIND_WORKERS, setting)
    else:
        fix = Fix(f"{sentence}, in a thread.", _IN_A_THREAD)
    making, step = (format_seconds(x * symptoms.batch_seconds) for x in (waiting, 1 - waiting))
    what = f"makes each batch in the loop itself, in {making}, and only then steps for {step}"
    share = 1 - max(1 - waiting, waiting / (setting.value if setting else 1))
    return Finding(what, symptoms.place, share, fix, is_general=True)
