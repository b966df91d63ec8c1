"""Starts the script of each `--job` once, and completes the plans with what that shows."""

from collections.abc import Sequence
from contextlib import ExitStack

from msgspec.structs import replace

from dbthroughput.measure.messages import JobFacts
from dbthroughput.measure.plan import Plan, with_data
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import Listener, SharedSetup

_SHORTEST_STEP = 1e-4  # a quicker loop has no model


class _WhileStarting(Listener):
    """No run is under way yet, so the command hears only of the set-up."""

    def __init__(self, listener: Listener) -> None:
        self.starting = listener.starting  # type: ignore[method-assign]


class Scripts(SharedSetup):
    """Its scripts wait at their loaders, for run after run, until it is closed."""

    def __init__(self, listener: Listener) -> None:
        super().__init__(_WhileStarting(listener))
        self._facts: dict[object, JobFacts] = {}

    def started(self, plan: Plan) -> Plan:
        """Returns any plan without a job as it is."""
        return self.started_alike([plan])[0]

    def started_alike(self, plans: Sequence[Plan]) -> list[Plan]:
        """All get the first one's time for a sample, so that its noise cannot decide a verdict."""
        started, first = [], None
        for plan in plans:
            if plan.workload.job:
                facts = self._facts_of(plan := replace(plan, home=self))
                plan = plan if plan.workload.path else with_data(plan, facts.data_path)
                if plan.workload.step_time is None:
                    step = _step_like(first := first or facts, facts)
                    plan = plan.with_options(step_time=step, learnt_step_time=step)
            started.append(plan)
        return started

    def _facts_of(self, plan: Plan) -> JobFacts:
        workload = plan.workload
        key = workload.job, workload.fetch, workload.rev, workload.path, workload.step_time is None
        if key not in self._facts:
            with ExitStack() as resources:
                session = Session(plan.with_options(dataloader={}, cache="as-is"), self, resources)
                session.open()
                session.finish_unread()
            facts = session.log.opened[0].job
            assert facts
            self._facts[key] = facts
        return self._facts[key]


def _step_like(first: JobFacts, own: JobFacts) -> float:
    seconds = first.step_seconds or 0
    if first.samples_in_a_step and own.samples_in_a_step:
        seconds *= own.samples_in_a_step / first.samples_in_a_step
    return float(f"{seconds:.3g}") if seconds >= _SHORTEST_STEP else 0.0
