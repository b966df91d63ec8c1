"""The command's side of trials: it starts each job afresh, and puts the job's files back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from dbthroughput import notices
from dbthroughput.errors import Error, UsageError
from dbthroughput.measure.plan import Plan, with_data
from dbthroughput.measure.run_log import RunLog
from dbthroughput.measure.runs import Executor, SameData
from dbthroughput.measure.session import Session
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.training.messages import LoaderKey, Observed, Trial
from dbthroughput.training.thresholds import CLEAR_RATIO

if TYPE_CHECKING:
    from dbthroughput.training.files.guard import Guard

ALONE = Trial(replays=True)
# The pairs settle a comparison, so each of its trials may be rough.
IN_A_COMPARISON = Trial(precision=0.2, least_seconds=1, most_seconds=30)


class Trials(Executor):
    """Runs any plan. One with a job or a loader is a trial like `usual`, unless it has its own.

    Closing it puts back the files that the jobs have changed.
    """

    _guard: "Guard | None" = None

    def __init__(self, listener: Listener, usual: Trial = ALONE) -> None:
        super().__init__(listener)
        self._usual = usual
        self._found: dict[object, tuple[list[LoaderKey], str | None]] = {}  # loaders, and the data
        self._keeps_prepared = True
        self._pass_samples: dict[object, int] = {}
        self._digests: dict[object, Observed] = {}

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        with ExitStack() as last:
            last.push(super().__exit__)  # which removes the copies of revisions
            self.warnings = tuple(self._guard.close()) if self._guard else ()
            if error and self.warnings:
                vars(error)["warnings"] = (*getattr(error, "warnings", ()), *self.warnings)

    @property
    def guard_connection(self) -> int | None:  # type: ignore[override]
        return self._guard.connection if self._guard else None

    def irreversible(self) -> list[Path]:
        """Returns the files whose changes so far cannot be undone."""
        return self._guard.irreversible() if self._guard else []

    def prepared(self, plan: Plan) -> Plan:
        """Starts a job to find its training loader and its data, unless an earlier trial has."""
        if not plan.workload.job:
            return plan
        if (key := _job_of(plan)) not in self._found:
            self.observe(plan.with_options(dataloader={}, cache="as-is"), Trial(purpose="find"))
        return with_data(plan, self._found[key][1])

    def observe(self, plan: Plan, trial: Trial) -> Observed:
        """Makes a trial whose rate is not needed."""
        plan = replace(plan, trial=trial).with_options(workers=1, profile=None, profiler=None)
        with self._started(plan) as session:
            session.workers.finish()
        return observed_in(session.log)

    def digests(self, plan: Plan, trial: Trial) -> Observed:
        """Checks its data, once for all the changes that it is compared with."""
        if (key := (_version_of(plan), trial.what_if)) not in self._digests:
            self._digests[key] = self.observe(plan, trial)
        return self._digests[key]

    def note_same_loaders(self, plan: Plan, known: Plan) -> None:
        """Spares a command that differs only in an option the search for its training loader."""
        self._found[_job_of(plan)] = self._found[_job_of(known)]

    def pass_samples(self, plan: Plan) -> int | None:
        """Returns the samples in a whole epoch, if a trial has come through one."""
        return self._pass_samples.get(_version_of(plan))

    def same_data(self, baseline: Plan, candidate: Plan) -> SameData | None:
        from dbthroughput.training.same_data import compare_data

        if baseline.workload.job and candidate.workload.job:
            return compare_data(self, baseline, candidate)
        return None

    @contextmanager
    def session(self, plan: Plan) -> Iterator[Session]:
        workload = plan.workload
        if not workload.source:
            with super().session(plan) as session:
                yield session
            return
        needs_its_loader = workload.dataloader or workload.step_time is not None
        if needs_its_loader or workload.changed(["cache", "type", "warmup"]):
            plan = self.prepared(plan)
        is_real = bool(workload.job) and workload.step_time is None
        trial = plan.trial or self._usual
        trial = replace(trial, replays=trial.replays and is_real)
        with self._started(replace(plan, trial=trial)) as session:
            yield session
        if self._guard and workload.job and session.log.complete:
            since, until, running = observed_in(session.log).timed_ns
            share = min(1, self._guard.held_up(since, until) / (running or 1))
            for timed in session.log.totals.values():
                timed.tally.held_up_ns = round(share * timed.until)
        if is_real and session.log.complete:
            step = observed_in(session.log).replayed_step
            if trial.replays and step is None:  # the job ended first
                step = self.observe(plan, replace(trial, purpose="replay")).replayed_step
            _note_busy(session.log, step)

    @contextmanager
    def _started(self, plan: Plan) -> Iterator[Session]:
        """Starts a job, which finds the data that its earlier starts have prepared.

        We cannot tell such data from a run's folder, which a script may refuse to find. So if it
        fails during its set-up, it is started again without them.
        """
        known = self._found.get(_job_of(plan), (None, None))[0]
        plan = replace(plan, trial=replace(plan.trial, loaders=known))
        if plan.workload.job and not plan.workload.keep_writes and not self._guard:
            from dbthroughput.training.files.guard import Guard

            self._guard = Guard()
        with ExitStack() as resources:
            while True:
                if self._guard:
                    self._guard.reset(self._keeps_prepared)
                try:
                    (session := Session(plan, self, resources)).open()
                    break
                except Error as error:
                    is_final = isinstance(error, UsageError) or not self._guard
                    if is_final or not (self._guard and self._guard.has_prepared_files):
                        raise
                    resources.close()
                    self._keeps_prepared = False
            self.set_up_seconds += session.log.phases["set_up"]
            facts = session.log.opened[0].job
            assert facts
            if self._guard:
                self._guard.note_set_up(facts.set_up_until_ns)
            yield session
        if session.log.finished:
            observed = observed_in(session.log)
            self._found.setdefault(_job_of(plan), (observed.loaders, facts.data_path))
            if observed.pass_samples:
                self._pass_samples[_version_of(plan)] = observed.pass_samples


def observed_in(log: RunLog) -> Observed:
    return msgspec.convert(log.finished[0].trial, Observed)


def _job_of(plan: Plan) -> object:
    return plan.workload.job, plan.workload.fetch, plan.revision


def _version_of(plan: Plan) -> object:
    workload = plan.workload
    return _job_of(plan), tuple(workload.dataloader.items()), workload.python


def _note_busy(log: RunLog, step: float | None) -> None:
    """Works out how long each accelerator was busy, given the nanoseconds of a replayed step.

    That is the time of the loop's steps, unless they were queued, and so went on while it waited.
    """
    may_queue = bool((stream := observed_in(log).stream) and stream.queues_steps)
    for timed in log.totals.values():
        totals = timed.tally
        busy = timed.until - totals.waited_ns
        totals.replayed_ns = round(totals.batches * (step or 0))
        if totals.replayed_ns > (1 if may_queue else CLEAR_RATIO) * busy:
            busy = min(timed.until, totals.replayed_ns)
        elif 0 < CLEAR_RATIO * totals.replayed_ns < busy:
            log.warn(notices.SHARED_CORES.format(share=totals.replayed_ns / busy))
        if step or not may_queue:
            totals.steps = totals.batches
            totals.busy_ns = busy
            totals.starved_ns = timed.until - busy
