"""Each worker starts a thread for every core, in BLAS, OpenMP or OpenCV, and they crowd each other.

One thread in each worker is enough.
"""

from dbthroughput.training.symptoms import Finding, Fix, Symptoms, share_of
from dbthroughput.training.thresholds import MANY_ARRAYS, MUCH, SOME, SPINNING_SECONDS

_FIX = Fix(
    "Give each worker one thread.",
    (
        "# In a worker_init_fn. The order of a sum, and so its last bits, may change.",
        "threadpoolctl.threadpool_limits(1)  # and cv2.setNumThreads(0), if you use OpenCV",
    ),
)


def find(symptoms: Symptoms) -> Finding | None:
    profile, workers = symptoms.profile, symptoms.workers
    own = profile.total("cpu_seconds")
    helping = profile.total("process_seconds") - own - workers * SPINNING_SECONDS
    threads = profile.threads - 1  # one only hands the batches over
    is_crowded = workers * threads > symptoms.cores and profile.share("queued_seconds") > SOME
    # Other threads may be doing the work in its place, or handing batches over.
    is_delegated = share_of(symptoms.under(r"^threading\.|^concurrent\.")) > MUCH
    if workers < 2 or threads < 2 or is_delegated or profile.batch.arrays >= MANY_ARRAYS:
        return None
    if not (helping > MUCH * own and is_crowded):
        return None
    what = (
        f"runs about {threads} threads in each of {workers} workers, on {symptoms.cores:g} cores: "
        f"they wait for a core {profile.share('queued_seconds'):.0%} of the time"
    )
    # Threads that spin while they wait for each other can waste nearly all of it.
    return Finding(what, symptoms.place_of(symptoms.spans), symptoms.cost(1), _FIX, symptoms.spans)
