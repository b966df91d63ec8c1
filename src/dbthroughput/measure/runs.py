"""Runs plans: one by itself, or those of a command that sets several against each other."""

from collections.abc import Iterable
from contextlib import ExitStack

from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.pooling import pool
from dbthroughput.measure.result import Result
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.run_workers import RunWorkers
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.notices import Notice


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

    def __init__(self, listener: Listener, compared: Iterable[Plan] = ()) -> None:
        super().__init__(listener, compared)
        # Importing a framework takes seconds, so the trials of a loader share their workers. But a
        # dataset that has opened its files must not be forked, so they are kept by whether it is.
        self._kept: dict[bool, tuple[RunWorkers, ExitStack]] = {}
        self._forks_as_given = False

    def run(self, plan: Plan) -> RunLog:
        """Ctrl-C discards the run."""
        kept = self._kept.pop(self._forks(plan), None) if plan.trial else None
        workers, resources = kept or (None, ExitStack())
        with resources:  # a run that fails or is cut short ends its workers
            session = Session(plan, self, resources, workers)
            session.run(stay=plan.trial is not None)
            if plan.trial:
                facts = session.log.opened[0].data_loader
                forks = bool(facts and facts.num_workers)
                if "num_workers" not in plan.workload.dataloader:
                    self._forks_as_given = forks
                self._kept[forks] = session.workers, self.enter_context(resources.pop_all())
        return session.log

    def has_workers_for(self, plan: Plan) -> bool:
        return self._forks(plan) in self._kept

    def _forks(self, plan: Plan) -> bool:
        return bool(typed_values(plan.workload.dataloader).get("num_workers", self._forks_as_given))
