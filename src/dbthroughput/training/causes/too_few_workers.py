"""A DataLoader's workers are always busy, while cores stand idle.

More workers are tried.
"""

from dbthroughput.training.causes.serial_loading import MIND_WORKERS
from dbthroughput.training.symptoms import Finding, Fix, Symptoms


def find(symptoms: Symptoms) -> Finding | None:
    is_serial = not symptoms.workers and symptoms.has_steps  # which is serial-loading
    if is_serial or not (symptoms.cost(1) and (setting := symptoms.more_workers())):
        return None
    what = f"has num_workers={symptoms.workers}, where there is room for {setting.most}"
    fix = Fix("Load with more workers.", MIND_WORKERS, setting)
    return Finding(what, symptoms.place, symptoms.waiting, fix, is_general=True)
