"""The job may use fewer cores than it has workers, by its CPU affinity or its container's quota.

If the job has narrowed its affinity itself, the workers are tried on all the cores it was given.
"""

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.symptoms import Finding, Symptoms

_NOTABLE_QUEUE = 0.25
_ON_CORES = """
    import functools
    import os


    def on_cores(cores, worker_init_fn, worker):
        if worker_init_fn:
            worker_init_fn(worker)
        os.sched_setaffinity(0, cores)
"""


def find(symptoms: Symptoms) -> Finding | None:
    survey, quota, ours = symptoms.survey, symptoms.cpu_quota, sorted(symptoms.cpus)
    allowed, queued = len(survey.cpus), survey.share("queued_seconds")
    cores, wanted = min(allowed, quota or allowed), min(symptoms.workers, symptoms.machine_cpus)
    if not cores or cores >= wanted:
        return None
    if cores < allowed:  # not every kernel counts a throttled process as queued
        queued = max(
            queued, 1 - survey.share("cpu_seconds") - sum(x.storage for x in symptoms.spans)
        )
    if queued < _NOTABLE_QUEUE:
        return None
    if cores < allowed:
        line = f"# Such as: docker run --cpus {wanted + 1}, or a higher CPU limit in Kubernetes."
        fix = Fix("Raise the container's quota of CPU time.", lines=(line,))
    elif len(ours) > allowed:
        is_range = ours == list(range(len(ours)))
        setter = f"functools.partial(on_cores, {range(len(ours)) if is_range else ours}, {{}})"
        sentence = f"Let the workers use all {len(ours)} cores."
        fix = Fix(sentence, (), (("worker_init_fn", setter),), (_ON_CORES,), trial="same batches")
    else:
        line = f"# Such as: taskset -c 0-{wanted - 1}, or srun --cpus-per-task={wanted + 1}."
        fix = Fix("Start the job with more cores.", lines=(line,))
    what = (
        f"has {symptoms.workers} workers, but its {'quota' if cores < allowed else 'affinity'} "
        f"allows {cores:g} of the {symptoms.machine_cpus} cores: they wait for one "
        f"{queued:.0%} of the time"
    )
    return Finding(what, symptoms.place, symptoms.cost(min(queued, 1 - cores / wanted)), fix)
