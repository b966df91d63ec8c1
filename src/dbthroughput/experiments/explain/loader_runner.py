"""Runs a loader many times in the same workers, since importing a framework takes seconds."""

from contextlib import ExitStack
from itertools import count

from msgspec.structs import replace

from dbthroughput.measure.kinds import typed_values
from dbthroughput.measure.messages import LoaderTrial
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.run_workers import RunWorkers
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import SharedSetup

_SEEDS_FOR_A_RUN = 10_000  # each of its passes takes one


class LoaderRunner(ExitStack):
    """A dataset that has opened its files must not be forked afterwards. So one worker serves the
    settings with `num_workers=0`, and another all the rest."""

    def __init__(self, setup: SharedSetup) -> None:
        super().__init__()
        self.primes = False
        self._setup = setup
        self._kept: dict[bool, tuple[RunWorkers, ExitStack]] = {}  # by whether it forks
        self._forks_as_given = False
        self._seeds = count(_SEEDS_FOR_A_RUN, _SEEDS_FOR_A_RUN)

    def new_probe(self, drops_batches: bool = False) -> LoaderTrial:
        return LoaderTrial(next(self._seeds), drops_batches, self.primes)

    def is_started_for(self, plan: Plan) -> bool:
        return self._forks(plan) in self._kept

    def run(self, plan: Plan) -> RunLog:
        plan = replace(plan, probe=plan.probe or self.new_probe())
        workers, own = self._kept.pop(self._forks(plan), (None, ExitStack()))
        with own:  # a run that fails or is cut short ends its workers
            session = Session(plan, self._setup, own, workers)
            session.run(stay=True)
            kept = self.enter_context(own.pop_all())
        facts = session.log.opened[0].data_loader
        forks = bool(facts and facts.num_workers)
        if "num_workers" not in plan.workload.dataloader:
            self._forks_as_given = forks
        self._kept[forks] = session.workers, kept
        return session.log

    def _forks(self, plan: Plan) -> bool:
        return bool(typed_values(plan.workload.dataloader).get("num_workers", self._forks_as_given))
