"""Finds what one of our own readers gets from the data that a loader reads."""

import math
from functools import partial
from pathlib import Path

from dbthroughput.analysis.evidence import Evidence
from dbthroughput.analysis.explanation import DatabaseAlone
from dbthroughput.backends.format import Capability
from dbthroughput.backends.path_patterns import is_pattern
from dbthroughput.backends.registry import lookup
from dbthroughput.experiments.causes.serial_reads import CONCATENATING_CODE, code_for
from dbthroughput.experiments.lab import Lab
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.pooling import pool_runs
from dbthroughput.measure.result import Result
from dbthroughput.measure.workload import USUAL_PREFETCH

_ALONE = "the database alone"
_SHARE_FOR_A_READER, _SHARE_FOR_ITS_PASS, _SECONDS_AROUND_A_READER = 0.01, 0.06, 2
_WORTH_PREFETCHING = 1.5  # by one run of each


def time_database_alone(lab: Lab, samples_in_a_pass: float | None) -> None:
    evidence, workload, dataset = lab.evidence, lab.plan.workload, lab.plan.dataset
    if workload.job and not lab.plan.files.parts:
        return
    if not dataset and (doubt := _why_files_are_no_samples(lab.plan, samples_in_a_pass)):
        lab.skip(_ALONE, f"it is in no format that we read, and {doubt}")
        return
    backend = dataset.backend if dataset else lookup("files")
    can = dataset.capabilities if dataset else backend.load().capabilities
    is_shuffled = evidence.result.is_shuffled and Capability.FETCH in can
    evicts = workload.cache_policy.evicts
    share = _SHARE_FOR_ITS_PASS if evicts else _SHARE_FOR_A_READER
    seconds = round(max(0.1, share * lab.budget.seconds), 2)
    options = {"type": backend.name, "engine": "python", "duration": seconds}
    options |= {"cache": workload.cache, "python": workload.python}
    options["order"] = "shuffle" if is_shuffled else "sequential"

    def measure(**more: int) -> Result:
        own = make_plan(make_workload(lab.plan.files.name, options | more))
        own = own.for_passes(1, seconds) if evicts else own
        return pool_runs(own, [lab.executor.run(own)])

    cost, ahead = seconds + _SECONDS_AROUND_A_READER, None
    if not (alone := lab.attempt(_ALONE, cost, measure)):
        return
    if 2 * (alone.database.records or math.inf) < (samples_in_a_pass or 0):
        lab.skip(_ALONE, "a record holds many samples")
        return
    if is_shuffled and Capability.PREFETCH in can and not evidence.from_memory:
        # Another seed, since the first run may have left its records cached.
        prefetching = partial(measure, prefetch=USUAL_PREFETCH, seed=1)
        ahead = lab.attempt("prefetching from the database", cost, prefetching)
    evidence.record_bytes = (alone.summary.bytes or 0) / alone.summary.items
    evidence.alone = _database_alone(evidence, alone, ahead)


def _why_files_are_no_samples(plan: Plan, samples: float | None) -> str | None:
    """A file may be one sample, or all of them."""
    if is_pattern(plan.files.name) or not Path(plan.files.name).is_dir():
        return "is no folder of samples"
    if samples is None:
        return "a file may hold many samples"
    return "a file holds many samples" if 2 * len(plan.files.files()) < samples else None


def _database_alone(evidence: Evidence, alone: Result, ahead: Result | None) -> DatabaseAlone:
    rate = alone.summary.items_per_second
    prefetched = ahead.summary.items_per_second if ahead else None
    is_whole = all(each.summary.wraps for each in filter(None, [alone, ahead]))
    is_steady = is_whole or alone.workload.cache_policy.holds
    helps = (
        is_steady and (prefetched or 0) >= _WORTH_PREFETCHING * rate and evidence.storage_matters
    )
    kind = evidence.result.data_loader and evidence.result.data_loader.dataset
    code = code_for(alone) if helps and kind != "iterable" else ()
    code += CONCATENATING_CODE if code and kind == "concatenated" else ()
    return DatabaseAlone(rate, alone.command, prefetched, is_whole, code)
