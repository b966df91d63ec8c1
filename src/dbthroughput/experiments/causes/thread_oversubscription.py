"""Each worker starts a thread for every core, in BLAS, OpenMP or OpenCV, and they crowd each other.

One thread in each worker is tried.
"""

from dbthroughput.analysis.fixes import Fix
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.experiments.causes.wide_handoff import MANY_ARRAYS

_THREADS_OF_ANY_WORKER = 2  # one of them hands the batches over
_NOTABLE_HELP, _NOTABLE_QUEUE = 0.3, 0.2
_SPINNING_SECONDS = 0.1  # a new pool's threads spin for so long, even if they get no work
_ONE_THREAD = """
    import ctypes
    import functools
    import sys
    import torch


    def one_thread(worker_init_fn, worker):
        if worker_init_fn:
            worker_init_fn(worker)
        torch.set_num_threads(1)
        if "cv2" in sys.modules:
            sys.modules["cv2"].setNumThreads(0)
        with open("/proc/self/maps") as maps:  # NumPy and SciPy each bring their own OpenBLAS
            paths = {line.split(maxsplit=5)[-1].strip() for line in maps if "openblas" in line}
        for library in map(ctypes.CDLL, paths):
            for name in ("openblas_set_num_threads", "scipy_openblas_set_num_threads"):
                for ending in ("", "64_"):
                    getattr(library, name + ending, int)(1)
"""


def find(symptoms: Symptoms) -> Finding | None:
    survey, workers = symptoms.survey, symptoms.workers
    own = survey.total("cpu_seconds")
    helping = survey.total("process_seconds") - own - workers * _SPINNING_SECONDS
    threads = survey.threads - _THREADS_OF_ANY_WORKER + 1
    is_crowded = (
        workers * threads > symptoms.cores and survey.share("queued_seconds") > _NOTABLE_QUEUE
    )
    # Other threads may be doing the work in its place, or handing batches over.
    is_delegated = sum(span.share for span in symptoms.under(r"^threading\.|^concurrent\.")) > 0.25
    if workers < 2 or threads < 2 or is_delegated or survey.batch.arrays >= MANY_ARRAYS:
        return None
    if not (helping > _NOTABLE_HELP * own and is_crowded):
        return None
    fix = Fix(
        "Give each worker one thread.",
        arguments=(("worker_init_fn", "functools.partial(one_thread, {})"),),
        helpers=(_ONE_THREAD,),
        trial="any batches",  # the order of a sum changes its last bits
    )
    what = (
        f"runs about {threads} threads in each of {workers} workers, on {symptoms.cores:g} cores: "
        f"they wait for a core {survey.share('queued_seconds'):.0%} of the time"
    )
    # Threads that spin while they wait for each other can waste nearly all of it.
    return Finding(what, symptoms.place_of(symptoms.spans), symptoms.cost(1), fix, symptoms.spans)
