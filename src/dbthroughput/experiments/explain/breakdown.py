"""The experiments that leave parts of the workload out."""

from dataclasses import replace
from functools import partial

from dbthroughput.analysis.explain.changes import more_workers
from dbthroughput.experiments.explain.ceilings import measure_surroundings
from dbthroughput.experiments.explain.runner import ExperimentRunner
from dbthroughput.measure.workload import PIPELINE, Workload

_SECONDS_FOR_TURNS, _SECONDS_FOR_A_REPLAY = 1.5, 0.5
_MOST_PAIRS = 3


def time_cached_reads(runner: ExperimentRunner) -> None:
    evidence, workload = runner.evidence, runner.evidence.result.workload
    sides = [workload.without([*PIPELINE, "warmup", "latency", "cache", "prefetch"])]
    if workload.engine == "python" and runner.has_native:
        sides.append(replace(sides[0], engine="native"))

    def take_turns() -> None:
        alone = [replace(side, workers=1, threads=1) for side in sides]
        pairs = min(_MOST_PAIRS, round(runner.run_seconds * 3) or 1)
        found = runner.compare(alone, pairs, covers=False)  # the records that the split is of
        python = found.baseline.summary.cpu_seconds / found.baseline.summary.items
        evidence.cached_read = {"python": python, "native": python / found.ratio}

    def replay(side: Workload) -> None:
        items = min(each.items for each in evidence.result.runs[-1].readers if each.items)
        if workload.cache_policy.holds and not evidence.from_memory:
            # The run left only some of them cached, and all of them might not fit.
            share = min(1, runner.run_seconds / 2 / evidence.result.runs[-1].summary.seconds)
            runner.measure(side, items := max(1, round(items * share)))
        total = runner.measure(side, None if evidence.from_memory else items)
        evidence.cached_read[side.engine] = total.cpu_seconds / total.items

    if evidence.from_memory and len(sides) > 1:
        runner.attempt("the binding's share", _SECONDS_FOR_TURNS, take_turns)
    elif workload.has_pipeline or not evidence.from_memory:
        for side in sides:
            what = f"cached reads on the {side.engine} engine"
            runner.attempt(
                what, _SECONDS_FOR_A_REPLAY + runner.run_seconds / 2, partial(replay, side)
            )


def measure_ceilings(runner: ExperimentRunner) -> None:
    def measure() -> None:
        runner.evidence.surroundings = measure_surroundings(
            runner.plan, runner.run_seconds, runner.evidence.from_memory, runner.budget.waiting
        )

    runner.attempt("the ceilings", runner.run_seconds + 0.5, measure)


def measure_supply(runner: ExperimentRunner) -> None:
    """Measures the data side alone, with more and more workers until it keeps up."""
    evidence, workload = runner.evidence, runner.evidence.result.workload
    if (needed := evidence.needed_rate) is None or not runner.can_start_fairly(workload):
        return
    rates = evidence.data_rates

    def measure(workers: int) -> None:
        data_side = replace(workload, consumer=None, workers=workers)
        rates[workers] = runner.measure(data_side).items_per_second

    if not workload.consumer:
        rates[workload.workers] = evidence.result.summary.items_per_second
    for workers in [workload.workers, *more_workers(evidence)]:
        if workers not in rates:
            what = f"the data side alone with --workers {workers}"
            runner.attempt(what, runner.cost(), partial(measure, workers))
        if rates.get(workers, needed) >= needed:
            return
