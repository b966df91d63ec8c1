"""A DataLoader has more workers than cores, so they take turns and crowd each other's caches.

One for each core is tried.
"""

from dbthroughput.training.symptoms import Finding, Fix, Setting, Symptoms


def find(symptoms: Symptoms) -> Finding | None:
    cores, queued = max(1, int(symptoms.cores)), symptoms.profile.share("queued_seconds")
    if symptoms.workers <= cores or queued < symptoms.profile.share("cpu_seconds"):
        return None
    what = (
        f"has {symptoms.workers} workers on {cores} cores, and they queue {queued:.0%} of the time"
    )
    fix = Fix("Have one worker for each core.", trial=Setting("num_workers", cores))
    return Finding(what, symptoms.place, symptoms.cost(queued), fix, is_general=True)
