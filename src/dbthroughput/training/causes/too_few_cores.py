"""The job may use fewer cores than it has workers, by its CPU affinity or its container's quota.

The job may have narrowed its affinity itself, and its workers inherit that.
"""

from dbthroughput.training.symptoms import Finding, Fix, Symptoms
from dbthroughput.training.thresholds import SOME


def find(symptoms: Symptoms) -> Finding | None:
    profile, quota, ours = symptoms.profile, symptoms.cpu_quota, sorted(symptoms.cpus)
    allowed, queued = len(profile.cpus), profile.share("queued_seconds")
    cores, wanted = min(allowed, quota or allowed), min(symptoms.workers, symptoms.machine_cpus)
    if not cores or cores >= wanted:
        return None
    if cores < allowed:  # not every kernel counts a throttled process as queued
        queued = max(
            queued, 1 - profile.share("cpu_seconds") - sum(x.storage for x in symptoms.spans)
        )
    if queued < SOME:
        return None
    if cores < allowed:
        line = f"# Such as: docker run --cpus {wanted + 1}, or a higher CPU limit in Kubernetes."
        fix = Fix("Raise the container's quota of CPU time.", (line,))
    elif len(ours) > allowed:
        is_range = ours == list(range(len(ours)))
        line = f"os.sched_setaffinity(0, {range(len(ours)) if is_range else ours})"
        mind = "# In a worker_init_fn, unless other ranks are meant to have those cores:"
        fix = Fix(f"Let the workers use all {len(ours)} cores.", (mind, line))
    else:
        line = f"# Such as: taskset -c 0-{wanted - 1}, or srun --cpus-per-task={wanted + 1}."
        fix = Fix("Start the job with more cores.", (line,))
    what = (
        f"has {symptoms.workers} workers, but its {'quota' if cores < allowed else 'affinity'} "
        f"allows {cores:g} of the {symptoms.machine_cpus} cores: they wait for one "
        f"{queued:.0%} of the time"
    )
    return Finding(what, symptoms.place, symptoms.cost(min(queued, 1 - cores / wanted)), fix)
