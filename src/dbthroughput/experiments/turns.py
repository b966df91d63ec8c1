"""Two sides that take turns, so that the machine's drift hits both alike.

Our readers alternate on one CPU. A loader works ahead in other processes, so it is frozen while
the other side runs.
"""

import os
import random
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from dbthroughput.experiments.coverage import FIRST_BATCHES_IN_A_RUN, alike, covering
from dbthroughput.measure.messages import Pin, Read, TimeOneBatch, WarmUp
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import FULLY_CACHED
from dbthroughput.measure.run_log import RunLog, driver_totals
from dbthroughput.measure.runs import Executor
from dbthroughput.measure.session import Session
from dbthroughput.units import format_seconds

SLICE_SECONDS = 0.01
ROUNDS = 20

_TRIAL_SECONDS, _WARMUP_SECONDS = 1.0, 0.1
_SECONDS_FOR_A_SIDE = 1.5
_FEWEST_BATCHES = 10
_SHORTEST_TURN, _LONGEST_TURN = 0.1, 1.5
_BUSY_SHARE = 0.8
_ALIKE_WITHIN = 1.5

_SLICE_SECONDS = 0.015


def cached_at_the_start(plans: Sequence[Plan], executor: Executor) -> list[float]:
    """Returns the known shares of different datasets that are compared as they are."""
    as_is = [plan for plan in plans if not plan.workload.cache_policy.controls_the_start]
    if len({plan.files.identity for plan in as_is}) < 2:
        return []
    with ExitStack() as resources:  # they are not opened, which would change the shares
        idle = (replace(plan, home=None).with_options(workers=1) for plan in as_is)
        sessions = [Session(plan, executor, resources) for plan in idle]
        return [share for each in sessions if (share := each.cache.check()) is not None]


def obstacle_to_turns(plans: Sequence[Plan], executor: Executor) -> str | None:
    """Returns why our readers would mislead if they took turns."""
    if obstacle := _obstacle_in_options(plans):
        return obstacle
    with _opened(plans, executor) as sessions:
        for session in sessions:
            session.prepare_cache()
        # Uncached, each side would fetch what the other is about to read.
        for plan, session in zip(plans, sessions, strict=True):
            cached = session.cache.check()
            if cached is None and not plan.workload.cache_policy.loads:
                return "the kernel hides whether a side is cached (--cache warm would settle it)"
            if cached is not None and cached < FULLY_CACHED:
                return f"a side is only {cached:.0%} cached"
        for session in sessions:
            session.assign()
            if (seconds := session.workers.ask_first(TimeOneBatch(SLICE_SECONDS))) > SLICE_SECONDS:
                return f"one batch takes {format_seconds(seconds)}, which is more than a turn"
    return None


def take_turns(plans: Sequence[Plan], executor: Executor, chance: random.Random) -> list[RunLog]:
    """Returns a log for each of two plans, whose workloads have an interval for each round."""
    cpu = chance.choice(sorted(os.sched_getaffinity(0)))
    leaders = [0, 1] * (ROUNDS // 2)
    chance.shuffle(leaders)
    with _opened(plans, executor) as sessions:
        for session in sessions:
            session.assign()
            session.prepare_cache()
            session.cache.check()
        for session in sessions:
            session.workers.start(WarmUp())
        for session in sessions:
            session.workers.wait()
            session.workers.tell(Pin(cpu))
        for leader in leaders:
            for session in (sessions[leader], sessions[1 - leader]):
                session.read(Read(session.log.until_ns, intervals=1))
        for session in sessions:
            session.finish()
    return [session.log for session in sessions]


@contextmanager
def _opened(plans: Sequence[Plan], executor: Executor) -> Iterator[list[Session]]:
    with ExitStack() as resources:
        sessions = [Session(plan, executor, resources) for plan in plans]
        for session in sessions:
            session.open()
        yield sessions


class Pace(NamedTuple):
    plans: list[Plan]  # with their lengths
    obstacle: str | None  # to taking turns
    in_slices: bool = False


def find_pace(plans: Sequence[Plan], executor: Executor) -> Pace:
    with ExitStack() as resources:
        trials = [plan.lasting(_TRIAL_SECONDS, 1, _WARMUP_SECONDS) for plan in plans]
        sessions = [Session(plan, executor, resources) for plan in trials]
        for session in sessions:
            session.run()
    logs = [session.log for session in sessions]
    batch, first_batch = map(max, zip(*map(_batch_seconds, logs), strict=True))
    starting = FIRST_BATCHES_IN_A_RUN * first_batch
    seconds = round(max(_SECONDS_FOR_A_SIDE, _FEWEST_BATCHES * batch, starting), 3)
    obstacle = _obstacle_in_options(plans) or _obstacle_in_fetches(plans, sessions)
    found = [
        covering(plan.lasting(seconds, 1, _WARMUP_SECONDS), executor, pool(trial, [[log]]))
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


def _obstacle_in_options(plans: Sequence[Plan]) -> str | None:
    if any(plan.readers > 1 for plan in plans):
        return "a side has several readers"
    if any(plan.workload.cache_policy.evicts for plan in plans):
        return "a side starts from a cold cache, or holds one"
    if any(plan.bypasses_cache for plan in plans):
        return "a side's reads would go on during the other's turn"
    if any(plan.workload.step_time for plan in plans):
        return "a side has a simulated accelerator"
    return None


def _obstacle_in_fetches(plans: Sequence[Plan], sessions: Sequence[Session]) -> str | None:
    # The first trial may have cached all the data for the second.
    is_same_data = plans[0].files.identity == plans[1].files.identity
    for session in sessions[is_same_data:]:
        # A framework also fetches its own code, and a folder may have files that are never read.
        if (session.log.cached_fraction or 0) < FULLY_CACHED and session.cache.has_fetched():
            return "a side fetches from storage"
    return None


def _only_computes(plan: Plan, log: RunLog) -> bool:
    """Whether freezing it stops all that it does, and no single batch is timed."""
    workload, facts = plan.workload, log.opened[0].data_loader
    if workload.subject.is_ours or workload.latency or workload.consumer:
        return False
    result = pool(plan, [[log]])
    total, starting = result.summary, driver_totals([log]).first_batch_ns / 1e9
    cores = min(result.runs[0].hosts[0].cpu_count, max(1, facts.num_workers if facts else 1))
    in_main = total.cpu_seconds - (total.other_cpu_seconds or 0)
    # Only one core is at work while workers start.
    running = max(total.seconds - starting, total.seconds / 2)
    return max(total.cpu_seconds / cores, in_main) >= _BUSY_SHARE * running


def _seconds_of(log: RunLog) -> float:
    return sum(each.seconds for each in log.intervals)


def _batch_seconds(log: RunLog) -> tuple[float, float]:
    """Returns how long a batch takes, and the first of a pass."""
    tally, seconds = driver_totals([log]), _seconds_of(log)
    if not (tally.first_batches and tally.batches):  # our own readers
        return seconds / tally.batches if tally.batches else 0, 0
    first, later = tally.first_batch_ns / 1e9, tally.batches - tally.first_batches
    usual = (seconds - first) / later if later > 0 else first / tally.batches
    return usual, first / tally.first_batches


def take_frozen_turns(plans: Sequence[Plan], pace: Pace, executor: Executor) -> list[RunLog]:
    with ExitStack() as resources:
        sessions = [Session(plan, executor, resources) for plan in plans]
        for session in sessions:
            resources.callback(session.workers.signal_loaders, signal.SIGCONT)
            session.open()
        for session in sessions:
            session.assign()
            session.prepare_cache()
            session.cache.check()
            session.workers.tell(WarmUp())
            session.workers.signal_loaders(signal.SIGSTOP)
        shares = [1.0] * len(sessions)
        if pace.in_slices:
            shares = _take_slices(sessions)
        else:
            _take_intervals(sessions, plans[0].workload.repeat or 0)
        for session, share in zip(sessions, shares, strict=True):
            session.workers.signal_loaders(signal.SIGCONT)
            session.require_not_stopped()
            session.finish()
            session.log.scale_times(share)
    return [session.log for session in sessions]


def _take_slices(sessions: Sequence[Session]) -> list[float]:
    """Cuts into their batches, which cancels even the quickest noise.

    Their own clocks run on meanwhile, so this returns the share of its time that each really had.
    """
    running = [0] * len(sessions)
    for session in sessions:
        session.workers.start(Read(0))
    while any(session.workers.is_busy for session in sessions):
        for index, session in enumerate(sessions):
            if session.workers.is_busy:
                running[index] += _thaw(session, _SLICE_SECONDS)
    return [own / max(1, each.log.until_ns) for own, each in zip(running, sessions, strict=True)]


def _take_intervals(sessions: Sequence[Session], rounds: int) -> None:
    elapsed = [0] * len(sessions)
    for _ in range(rounds):
        for index, session in enumerate(sessions):
            session.workers.start(Read(elapsed[index], time.monotonic_ns(), intervals=1))
            elapsed[index] += _thaw(session, None)


def _thaw(session: Session, seconds: float | None) -> int:
    """Lets it run for so long, or until it answers. Returns the nanoseconds until it was frozen."""
    start = time.monotonic_ns()
    session.workers.signal_loaders(signal.SIGCONT)
    session.workers.wait(seconds)
    session.workers.signal_loaders(signal.SIGSTOP)
    return time.monotonic_ns() - start
