"""Measures a plan: each of its runs in fresh workers, pooled into one result."""

from contextlib import ExitStack

from dbthroughput.measure.listings import Listings
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.record import Record
from dbthroughput.measure.result import Result
from dbthroughput.measure.session import Listener, Session


def measure(plan: Plan, listener: Listener) -> Result:
    """After Ctrl-C the result is incomplete; if nothing was measured, KeyboardInterrupt."""
    team, wanted = plan.team, plan.workload.runs
    records: list[Record] = []
    with Listings() as listings, ExitStack() as resources:
        session = None
        try:
            for _ in range(wanted):
                session = Session(plan, listener, listings, resources)
                records.append(session.record)
                session.run()
                session = None
                resources.close()
                if wanted > 1 and team.size == 1:
                    listener.ran(pool(plan, [records[-1:]]).runs[0])
        except KeyboardInterrupt:
            team.interrupt()
            if session:
                session.wind_down()
    by_run = zip(*team.collect(records), strict=False)
    if runs := [ranks for ranks in by_run if any(record.intervals for record in ranks)]:
        return pool(plan, runs)
    raise KeyboardInterrupt


def run_once(plan: Plan, listener: Listener, listings: Listings) -> Record:
    """For commands that interleave the runs of several plans. Ctrl-C discards the run."""
    with ExitStack() as resources:
        session = Session(plan, listener, listings, resources)
        session.run()
    return session.record
