"""Tries two loaders out, to choose how they are compared."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dbthroughput.experiments.coverage import FIRST_BATCHES_IN_A_RUN, alike, covering
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.run_log import RunLog, total_tally
from dbthroughput.measure.series import Series
from dbthroughput.measure.session import Session
from dbthroughput.measure.statistics import FULLY_CACHED
from dbthroughput.units import format_seconds

_TRIAL_SECONDS, _WARMUP_SECONDS = 1.0, 0.1
_SECONDS_FOR_A_SIDE = 1.5
_FEWEST_BATCHES = 10
_SHORTEST_TURN, _LONGEST_TURN = 0.1, 1.5
_BUSY_SHARE = 0.8
_ALIKE_WITHIN = 1.5


class Pace(NamedTuple):
    plans: list[Plan]  # with their lengths
    obstacle: str | None  # to taking turns
    in_slices: bool = False


def find_pace(plans: Sequence[Plan], series: Series) -> Pace:
    with ExitStack() as resources:
        trials = [plan.lasting(_TRIAL_SECONDS, 1, _WARMUP_SECONDS) for plan in plans]
        sessions = [Session(plan, series, resources) for plan in trials]
        for session in sessions:
            session.run()
    logs = [session.log for session in sessions]
    batch, first_batch = map(max, zip(*map(_batch_seconds, logs), strict=True))
    starting = FIRST_BATCHES_IN_A_RUN * first_batch
    seconds = round(max(_SECONDS_FOR_A_SIDE, _FEWEST_BATCHES * batch, starting), 3)
    obstacle = _obstacle(plans, sessions)
    found = [
        covering(plan.lasting(seconds, 1, _WARMUP_SECONDS), series, pool(trial, [[log]]))
        for plan, trial, log in zip(plans, trials, logs, strict=True)
    ]
    telling = [each.whole_pass or log for each, log in zip(found, logs, strict=True)]
    computes = not obstacle and all(map(_only_computes, trials, telling))
    if any(each.plan.workload.passes or each.plan.stretches for each in found):
        obstacle = obstacle or (None if computes else "each run must cover all the data")
        return Pace(alike([each.plan for each in found]), obstacle, in_slices=computes)
    if computes:
        rates = [log.counters.items / _seconds_of(log) for log in logs]
        # With the same work, both start as many passes, and end with as much half done.
        if max(rates) < _ALIKE_WITHIN * min(rates):
            rates = [min(rates)] * 2
        sized = (
            plan.with_options(interval=None, report_interval=max(1, round(rate * seconds)))
            for plan, rate in zip(trials, rates, strict=True)
        )
        return Pace(list(sized), None, in_slices=True)
    # A frozen process still waits out its sleep or its request, which must be little of a turn.
    turn = round(max(_SHORTEST_TURN, _FEWEST_BATCHES * batch), 3)
    if not obstacle and turn > _LONGEST_TURN:
        obstacle = f"one batch takes {format_seconds(batch)}, which is too long for turns"
    length = (seconds, 1) if obstacle else (turn, max(2, round(seconds / turn)))
    return Pace([plan.lasting(*length, _WARMUP_SECONDS) for plan in plans], obstacle)


def _obstacle(plans: Sequence[Plan], sessions: Sequence[Session]) -> str | None:
    if any(plan.readers > 1 for plan in plans):
        return "a side has several readers"
    if any(plan.workload.cache_policy.evicts for plan in plans):
        return "a side starts from a cold cache, or holds one"
    if any(plan.workload.step_time for plan in plans):
        return "a side has a simulated accelerator"
    # The first trial may have cached all the data for the second.
    is_same_data = plans[0].dataset.identity == plans[1].dataset.identity
    for session in sessions[is_same_data:]:
        # A framework also fetches its own code, and a folder may have files that are never read.
        if (session.log.cached_fraction or 0) < FULLY_CACHED and session.cache.has_fetched():
            return "a side fetches from storage"
    return None


def _only_computes(plan: Plan, log: RunLog) -> bool:
    """Whether freezing it stops all that it does, and no single batch is timed."""
    workload, facts = plan.workload, log.opened[0].data_loader
    if not workload.loader or workload.latency or workload.consumer:
        return False
    result = pool(plan, [[log]])
    total, starting = result.summary, total_tally([log]).first_batch_ns / 1e9
    cores = min(result.runs[0].hosts[0].cpu_count, max(1, facts.num_workers if facts else 1))
    in_main = total.cpu_seconds - (total.other_cpu_seconds or 0)
    # Only one core is at work while workers start.
    running = max(total.seconds - starting, total.seconds / 2)
    return max(total.cpu_seconds / cores, in_main) >= _BUSY_SHARE * running


def _seconds_of(log: RunLog) -> float:
    return sum(each.seconds for each in log.intervals)


def _batch_seconds(log: RunLog) -> tuple[float, float]:
    """Returns how long a batch takes, and the first of a pass."""
    tally, seconds = total_tally([log]), _seconds_of(log)
    if not (tally.first_batches and tally.batches):  # our own readers
        return seconds / tally.batches if tally.batches else 0, 0
    first, later = tally.first_batch_ns / 1e9, tally.batches - tally.first_batches
    usual = (seconds - first) / later if later > 0 else first / tally.batches
    return usual, first / tally.first_batches
