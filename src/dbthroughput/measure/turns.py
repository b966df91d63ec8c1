"""Two fresh workers that take turns on one CPU, so that the machine's drift hits both alike."""

import os
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dbthroughput.measure.listings import Listings
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.record import Record
from dbthroughput.measure.session import Listener, Session
from dbthroughput.measure.statistics import FULLY_CACHED
from dbthroughput.measure.workload import are_different_files
from dbthroughput.units import format_seconds

SLICE_SECONDS = 0.01
ROUNDS = 20


def cached_at_the_start(
    plans: Sequence[Plan], listener: Listener, listings: Listings
) -> list[float]:
    """Each known share, where different files are compared as they are. Opening would change it."""
    as_is = [plan for plan in plans if plan.workload.cache == "as-is"]
    if not are_different_files(plan.workload for plan in as_is):
        return []
    with ExitStack() as resources:
        sessions = [
            Session(plan.with_options(workers=1), listener, listings, resources) for plan in as_is
        ]
        shares = [session.check_cache_unopened() for session in sessions]
    return [share for share in shares if share is not None]


def obstacle_to_turns(plans: Sequence[Plan], listener: Listener, listings: Listings) -> str | None:
    """Why taking turns would mislead, if it would."""
    if any(plan.readers > 1 for plan in plans):
        return "a side has several readers"
    if any(plan.workload.cache == "cold" for plan in plans):
        return "a side starts from a cold cache"
    with _opened(plans, listener, listings) as sessions:
        for session in sessions:
            session.load_cache()
        # Uncached, each side would fetch what the other is about to read.
        for plan, session in zip(plans, sessions, strict=True):
            cached = session.check_cache()
            if cached is None and plan.workload.cache != "warm":
                return "the kernel hides whether a side is cached (--cache warm would settle it)"
            if cached is not None and cached < FULLY_CACHED:
                return f"a side is only {cached:.0%} cached"
        for session in sessions:
            session.assign()
            if (seconds := session.time_one_batch(SLICE_SECONDS)) > SLICE_SECONDS:
                return f"one batch takes {format_seconds(seconds)}, which is more than a turn"
    return None


def take_turns(
    plans: Sequence[Plan], listener: Listener, listings: Listings, chance: random.Random
) -> list[Record]:
    """A record for each of two plans, whose workloads have an interval for each round."""
    cpu = chance.choice(sorted(os.sched_getaffinity(0)))
    leaders = [0, 1] * (ROUNDS // 2)
    chance.shuffle(leaders)
    with _opened(plans, listener, listings) as sessions:
        for session in sessions:
            session.assign()
            session.load_cache()
            session.check_cache()
        for session in sessions:
            session.start("warm_up")
        for session in sessions:
            session.wait()
            session.command("pin", cpu=cpu)
        for leader in leaders:
            sessions[leader].take_turn()
            sessions[1 - leader].take_turn()
        for session in sessions:
            session.finish()
    return [session.record for session in sessions]


@contextmanager
def _opened(
    plans: Sequence[Plan], listener: Listener, listings: Listings
) -> Iterator[list[Session]]:
    with ExitStack() as resources:
        sessions = [Session(plan, listener, listings, resources) for plan in plans]
        for session in sessions:
            session.open()
        yield sessions
