"""Runs plans: one by itself, or those of a command that sets several against each other."""

from contextlib import ExitStack

from msgspec.structs import replace

from dbthroughput.measure.messages import Digest, FirstBatches, LoaderTrial
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.notices import Notice

_SEED_FOR_BATCHES = 1


class Interrupted(KeyboardInterrupt):
    """Nothing was measured, but a warning may say what hung."""

    def __init__(self, warnings: tuple[Notice, ...]) -> None:
        super().__init__()
        self.warnings = warnings


def measure(plan: Plan, listener: Listener) -> Result:
    """Ctrl-C gives an incomplete result, or KeyboardInterrupt if nothing was measured."""
    group, wanted = plan.group, plan.workload.runs
    logs: list[RunLog] = []
    with SharedSetup(listener) as setup, ExitStack() as resources:
        session = None
        try:
            for _ in range(wanted):
                session = Session(plan, setup, resources)
                logs.append(session.log)
                session.run()
                session = None
                resources.close()
                if wanted > 1 and group.size == 1:
                    listener.ran(pool(plan, [logs[-1:]]).runs[0])
        except KeyboardInterrupt:
            group.interrupt()
            if session:
                session.workers.wind_down()
    by_run = zip(*group.collect(logs), strict=False)
    if runs := [ranks for ranks in by_run if any(log.intervals for log in ranks)]:
        return pool(plan, runs)
    raise Interrupted(tuple(each for log in logs for each in log.warnings.values()))


class Executor(SharedSetup):
    """Every whole run of `compare`, `sweep` and `explain` is made here, so tests can replace it."""

    def run(self, plan: Plan) -> RunLog:
        """Ctrl-C discards the run."""
        with ExitStack() as resources:
            (session := Session(plan, self, resources)).run()
        return session.log

    def first_batches(self, plan: Plan) -> FirstBatches:
        """Those of a loader, which are the same each time unless its code differs."""
        trial = LoaderTrial(_SEED_FOR_BATCHES, edit=plan.edit)
        with ExitStack() as resources:
            (session := Session(replace(plan, trial=trial), self, resources)).open()
            found: FirstBatches = session.workers.ask_first(Digest())
            session.finish_unread()
        return found

    def same_batches(self, baseline: Plan, found: FirstBatches) -> bool | None:
        """Returns None if not even the baseline gives the same ones twice."""
        if not (found.digests and (usual := self.first_batches(baseline).digests)):
            return None
        if _start_alike(usual, found.digests):
            return True
        return (
            False
            if _start_alike(usual, again := self.first_batches(baseline).digests) and again
            else None
        )


def _start_alike(one: list[int], other: list[int]) -> bool:
    return all(x == y for x, y in zip(one, other, strict=False))
