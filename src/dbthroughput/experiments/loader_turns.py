"""Turns for loaders. They work ahead in other processes, so one is frozen while the other runs."""

import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack

from dbthroughput.experiments.loader_pace import Pace
from dbthroughput.measure.messages import Read, WarmUp
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.series import Series
from dbthroughput.measure.session import Session

_SLICE_SECONDS = 0.015


def take_frozen_turns(plans: Sequence[Plan], pace: Pace, series: Series) -> list[RunLog]:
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
