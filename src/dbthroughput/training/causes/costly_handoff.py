"""A DataLoader's workers cost more than they save, since each batch must pass between processes, or
since they take the cores from the steps.

Loading in the main process is tried.
"""

from dbthroughput.training.symptoms import Finding, Fix, Setting, Symptoms
from dbthroughput.units import format_seconds


def find(symptoms: Symptoms) -> Finding | None:
    waited = (symptoms.waiting - symptoms.restart_share) * symptoms.batch_seconds
    making = symptoms.making_seconds * symptoms.profile.share("cpu_seconds")
    if not symptoms.workers or symptoms.making_seconds > waited + making / 2 or symptoms.bursts:
        return None
    what = (
        f"loses {format_seconds(waited)} on each batch, which a worker makes in "
        f"{format_seconds(symptoms.making_seconds)}"
    )
    fix = Fix("Load in the main process.", trial=Setting("num_workers", 0))
    share = symptoms.waiting - making / symptoms.batch_seconds
    return Finding(what, symptoms.place, share, fix, is_general=True)
