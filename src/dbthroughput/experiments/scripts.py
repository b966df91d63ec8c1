"""Starts the script of each `--job` under a guard, and completes the plans with what that shows."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from dbthroughput.document import Document
from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.messages import JobFacts
from dbthroughput.measure.plan import Plan, with_data
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import Listener, SharedSetup
from dbthroughput.notices import Notice

if TYPE_CHECKING:
    from dbthroughput.measure.jobs.guard import Guard

Report = TypeVar("Report", bound=Document)

_SHORTEST_STEP = 1e-4  # a quicker loop has no model


class _WhileStarting(Listener):
    """No run is under way yet, so the command hears only of the set-up."""

    def __init__(self, listener: Listener) -> None:
        self.starting = listener.starting  # type: ignore[method-assign]


class Scripts(SharedSetup):
    """Keeps the scripts waiting at their loaders, for run after run.

    Closing it ends them, and puts back the files that they have changed.
    """

    guard: "Guard | None" = None

    def __init__(self, listener: Listener) -> None:
        super().__init__(_WhileStarting(listener))
        self._facts: dict[object, JobFacts] = {}
        self._data: set[Path] = set()  # that the waiting scripts read
        self._is_starting, self._keeps_prepared = False, True
        self._warnings: tuple[Notice, ...] = ()

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with ExitStack() as last:
            last.push(super().__exit__)  # which removes the copies of revisions
            last.callback(self._put_files_back, error)
            self.end_idle_workers()

    def with_warnings(self, report: Report) -> Report:
        """Adds, once it is closed, a warning for each file that is not as it was."""
        return replace(report, warnings=(*report.warnings, *self._warnings))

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

    def take_workers(self, plan: Plan) -> tuple[Any, ExitStack] | None:
        if not (self._is_starting or self.has_workers_for(plan)):
            self._start(replace(plan, trial=None))
        return super().take_workers(plan)

    def _facts_of(self, plan: Plan) -> JobFacts:
        workload = plan.workload
        key = workload.job, workload.fetch, workload.rev, workload.path, workload.step_time is None
        if key not in self._facts:
            self._facts[key] = self._start(plan.with_options(dataloader={}))
        return self._facts[key]

    def _start(self, plan: Plan) -> JobFacts:
        """Runs a script up to its loader. It finds the data that earlier starts have prepared.

        We cannot tell such data from a run's folder, which a script may refuse to find. So if it
        fails, it is started again without them.
        """
        from dbthroughput.measure.jobs.guard import Guard

        guard = self.guard = self.guard or Guard()
        guard.reset(self._data, self._keeps_prepared)
        self._is_starting = True
        try:
            with ExitStack() as resources:
                session = Session(plan.with_options(cache="as-is"), self, resources)
                session.open()
                session.finish_unread()
        except Error as error:
            if isinstance(error, UsageError) or not guard.has_prepared_files:
                raise
            self._keeps_prepared = False
            return self._start(plan)
        finally:
            self._is_starting = False
        facts = session.log.opened[0].job
        assert facts
        guard.note_set_up(facts.set_up_until_ns)
        self._data.update(Path(x).resolve() for x in (facts.data_path, plan.workload.path) if x)
        return facts

    def _put_files_back(self, error: BaseException | None) -> None:
        if self.guard:
            self._warnings = tuple(self.guard.close())
        if error and self._warnings:
            vars(error)["warnings"] = (*getattr(error, "warnings", ()), *self._warnings)


def _step_like(first: JobFacts, own: JobFacts) -> float:
    seconds = first.step_seconds or 0
    if first.samples_in_a_step and own.samples_in_a_step:
        seconds *= own.samples_in_a_step / first.samples_in_a_step
    return float(f"{seconds:.3g}") if seconds >= _SHORTEST_STEP else 0.0
