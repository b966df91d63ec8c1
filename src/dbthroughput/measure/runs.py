"""Runs plans: one by itself, or those of a command that sets several against each other."""

import math
from contextlib import ExitStack

from msgspec.structs import replace

from dbthroughput.measure.messages import Digest, Digests, LoaderTrial
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.session import OutOfBytes, Session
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
    if plan.workload.max_bytes:  # by default, whoever asks for more runs asks for their bytes
        plan = replace(plan, max_bytes=plan.max_bytes / wanted)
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

    requested_bytes = 0.0  # from object stores

    def run(self, plan: Plan) -> RunLog:
        """Ctrl-C discards the run."""
        if not plan.files.is_remote:
            return self._run(plan)
        before, bound = self.requested_bytes, plan.max_bytes
        if before >= bound:
            raise OutOfBytes
        if bound < math.inf:  # a run that fails does not tell what it has fetched
            self.requested_bytes = bound
        log = self._run(replace(plan, max_bytes=bound - before))
        spent = sum(plan.group.exchange(log.traffic.bytes))
        self.requested_bytes = before + spent
        if any(plan.group.exchange(log.is_out_of_bytes)):
            self.requested_bytes = max(bound, self.requested_bytes)
            raise OutOfBytes(log)
        return log

    def _run(self, plan: Plan) -> RunLog:
        with ExitStack() as resources:
            (session := Session(plan, self, resources)).run()
        return session.log

    def digests(self, plan: Plan) -> Digests:
        """Digests a loader's first batches, with every generator that we can find seeded."""
        seeded = replace(plan, trial=LoaderTrial(_SEED_FOR_BATCHES))
        with ExitStack() as resources:
            (session := Session(seeded, self, resources)).open()
            found: Digests = session.workers.ask_first(Digest())
            session.finish_unread()
        return found
