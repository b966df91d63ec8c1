"""What one of our own readers gets from the data that a loader reads."""

from functools import partial
from pathlib import Path

from dbthroughput.analysis.explain.explanation import Untested
from dbthroughput.analysis.explain.loader_evidence import LoaderEvidence
from dbthroughput.backends.format import Capability
from dbthroughput.backends.registry import lookup
from dbthroughput.experiments.explain.budget import Budget
from dbthroughput.experiments.explain.passes import pool_passes
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import Plan, make_plan
from dbthroughput.measure.runs import run_once
from dbthroughput.measure.shared_setup import SharedSetup
from dbthroughput.measure.workload import USUAL_PREFETCH

_SHARE_FOR_A_RUN, _SHARE_FOR_A_PASS, _SHORTEST_RUN = 0.01, 0.06, 0.1
_SECONDS_AROUND_A_RUN = 2


def time_database(plan: Plan, evidence: LoaderEvidence, budget: Budget, setup: SharedSetup) -> None:
    workload, known, facts = plan.workload, plan.known_data, evidence.result.data_loader
    if not (known or Path(workload.path).is_dir()):
        evidence.untested.append(Untested("the database alone", "it is in no format that we read"))
        return
    if doubt := _why_records_are_no_samples(plan, evidence):
        evidence.untested.append(Untested("the database alone", doubt))
        return
    backend = known.backend if known else lookup("files")
    can = known.capabilities if known else backend.load().capabilities
    is_shuffled = bool(facts and facts.shuffles) and Capability.FETCH in can
    share = _SHARE_FOR_A_PASS if workload.cache_policy.evicts else _SHARE_FOR_A_RUN
    seconds = round(max(_SHORTEST_RUN, share * budget.seconds), 2)

    def measure(field: str, **more: int) -> None:
        options = {"type": backend.name, "engine": "python", "duration": seconds, **more}
        options |= {"order": "shuffle" if is_shuffled else "sequential", "cache": workload.cache}
        own = make_plan(make_workload(workload.path, options | {"python": workload.python}))
        own = own.for_passes(1, seconds) if workload.cache_policy.evicts else own
        setattr(evidence, field, pool_passes(own, [run_once(own, setup)]))

    cost = seconds + _SECONDS_AROUND_A_RUN
    evidence.untested += budget.attempt("the database alone", cost, partial(measure, "database"))
    records = evidence.database and evidence.database.database.records
    if records and 2 * records < (evidence.samples_in_a_pass or 0):
        evidence.database = None
        evidence.untested.append(Untested("the database alone", "a record holds many samples"))
    if (
        evidence.database
        and is_shuffled
        and Capability.PREFETCH in can
        and not evidence.from_memory
    ):
        # Another seed, since the first run may have left its records cached.
        ahead = partial(measure, "prefetched", prefetch=USUAL_PREFETCH, seed=1)
        evidence.untested += budget.attempt("prefetching from the database", cost, ahead)


def _why_records_are_no_samples(plan: Plan, evidence: LoaderEvidence) -> str | None:
    """In a format that we do not read, a file may be one sample or all of them."""
    if plan.known_data:
        return None
    if (samples := evidence.samples_in_a_pass) is None:
        return "it is in no format that we read, and a file may hold many samples"
    if 2 * len(plan.dataset.files()) < samples:
        return "it is in no format that we read, and a file holds many samples"
    return None
