"""Turns for loaders. They work ahead in other processes, so one is frozen while the other runs."""

import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import NamedTuple

from dbthroughput.measure.messages import Read, WarmUp
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_log import RunLog, total_tally
from dbthroughput.measure.series import Series
from dbthroughput.measure.session import Session
from dbthroughput.units import format_seconds

_TRIAL_SECONDS, _WARMUP_SECONDS = 0.5, 0.1
_SECONDS_FOR_A_SIDE, _MOST_SECONDS_FOR_A_SIDE = 2.0, 10.0
_SHORTEST_TURN, _LONGEST_TURN = 0.05, 1.5
# A frozen process still waits out its sleep or its request, which must be little of a turn.
_BATCHES_IN_A_TURN = 10
_FIRST_BATCHES_IN_A_RUN = 10


class Pace(NamedTuple):
    """How long each side of a pair runs, and why it cannot do so in turns, if it cannot."""

    seconds: float
    turn_seconds: float
    obstacle: str | None

    @property
    def rounds(self) -> int:
        return max(2, round(self.seconds / self.turn_seconds))


def find_pace(plans: Sequence[Plan], series: Series) -> Pace:
    """Tries each side out."""
    trials = [plan.lasting(_TRIAL_SECONDS, 1, _WARMUP_SECONDS) for plan in plans]
    with ExitStack() as resources:
        sessions = [Session(plan, series, resources) for plan in trials]
        for session in sessions:
            session.run()
    logs = [session.log for session in sessions]
    batch, first_batch = map(max, zip(*map(_batch_seconds, logs), strict=True))
    turn = max(_SHORTEST_TURN, _BATCHES_IN_A_TURN * batch)
    longer = min(_FIRST_BATCHES_IN_A_RUN * first_batch, _MOST_SECONDS_FOR_A_SIDE)
    # The first trial may have cached all the data for the second.
    is_same_data = plans[0].dataset.identity == plans[1].dataset.identity
    obstacle = None
    if any(plan.readers > 1 for plan in plans):
        obstacle = "a side has several readers"
    elif any(plan.workload.cache_policy.evicts for plan in plans):
        obstacle = "a side starts from a cold cache"
    elif any(plan.workload.step_time for plan in plans):
        obstacle = "a side has a simulated accelerator, which cannot be frozen"
    elif any(session.cache.has_fetched() for session in sessions[is_same_data:]):
        obstacle = "a side fetches from storage"
    elif turn > _LONGEST_TURN:
        obstacle = f"one batch takes {format_seconds(batch)}, which is too long for turns"
    return Pace(round(max(_SECONDS_FOR_A_SIDE, turn, longer), 3), round(turn, 3), obstacle)


def take_frozen_turns(plans: Sequence[Plan], series: Series) -> list[RunLog]:
    """Returns a log for each of two plans, whose workloads have an interval for each round."""
    with ExitStack() as resources:
        sessions = [Session(plan, series, resources) for plan in plans]
        for session in sessions:
            resources.callback(session.workers.signal_loaders, signal.SIGCONT)
            session.open()
        for session in sessions:
            session.assign()
            session.prepare_cache()
            session.cache.check()
            session.workers.tell(WarmUp())
            session.workers.signal_loaders(signal.SIGSTOP)
        for _ in range(plans[0].workload.repeat or 0):
            for session in sessions:
                # A turn counts from the thaw, since the loader's processes start at once.
                session.workers.start(Read(session.log.until_ns, time.monotonic_ns(), intervals=1))
                session.workers.signal_loaders(signal.SIGCONT)
                session.workers.wait()
                session.workers.signal_loaders(signal.SIGSTOP)
                session.require_not_stopped()
        for session in sessions:
            session.workers.signal_loaders(signal.SIGCONT)
            session.finish()
    return [session.log for session in sessions]


def _batch_seconds(log: RunLog) -> tuple[float, float]:
    """Returns how long a batch takes, and the first of a pass."""
    tally, seconds = total_tally([log]), sum(each.seconds for each in log.intervals)
    if not (tally.first_batches and tally.batches):  # our own readers
        return seconds / tally.batches if tally.batches else 0, 0
    first, later = tally.first_batch_ns / 1e9, tally.batches - tally.first_batches
    return (
        seconds - first
    ) / later if later > 0 else first / tally.batches, first / tally.first_batches
