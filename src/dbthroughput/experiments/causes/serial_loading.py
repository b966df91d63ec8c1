"""The loop makes each batch itself, and only then takes its step.

A DataLoader is tried with workers, and the function of `--fetch` in a thread, one call ahead.
Neither is, where the step computes on every core: loading beside it can then slow the job.
"""

from dbthroughput.analysis.fixes import CALL, Fix
from dbthroughput.analysis.symptoms import Finding, Symptoms
from dbthroughput.units import format_seconds

TIER = 3

_ONE_AHEAD = '''
    import concurrent.futures
    import functools


    def one_ahead(function):
        """Makes the next call with the same arguments during the step."""
        pool, coming = concurrent.futures.ThreadPoolExecutor(1), {}

        @functools.wraps(function)
        def fetch(*args, **options):
            key = [x if isinstance(x, (str, int)) else id(x) for x in (*args, *options.values())]
            call = functools.partial(pool.submit, function, *args, **options)
            batch = (coming.pop(tuple(key), None) or call()).result()
            coming[tuple(key)] = call()
            return batch

        return fetch
'''


def find(symptoms: Symptoms) -> Finding | None:
    waiting, loader = symptoms.waiting, symptoms.loader
    if symptoms.workers or symptoms.is_in_background or not symptoms.has_steps:
        return None
    workers = max(1, int(symptoms.cores)) if loader else 1
    sentence = "Make the next batch during the step"
    if symptoms.step_fills_the_cores:
        fix = Fix(f"{sentence}, but first free a core: the step keeps all of them busy.")
    elif loader:
        arguments = (("num_workers", str(min(8, max(2, workers)))),)
        fix = Fix(f"{sentence}, in workers.", arguments=arguments, tuning="too-few-workers")
    elif symptoms.is_function and not symptoms.survey.total("other_arguments"):
        arguments = ((CALL, "one_ahead({})"),)
        fix = Fix(f"{sentence}, in a thread.", (), arguments, (_ONE_AHEAD,), trial="same batches")
    else:
        lines = (
            "# With pool = concurrent.futures.ThreadPoolExecutor(1), in the loop:",
            "batch, coming = coming.result(), pool.submit(next, batches)",
        )
        fix = Fix(f"{sentence}, in a thread.", lines=lines)
    making, step = (format_seconds(x * symptoms.batch_seconds) for x in (waiting, 1 - waiting))
    what = f"makes each batch in the loop itself, in {making}, and only then steps for {step}"
    share = 1 - max(1 - waiting, waiting / workers)
    return Finding(what, symptoms.place, share, fix, is_general=True)
