"""Times a trial's job, round by round, and sends its intervals. This runs in a worker."""

import time
from contextlib import ExitStack

from msgspec.structs import replace

from dbthroughput import notices
from dbthroughput.errors import UsageError
from dbthroughput.measure.compiled.loop import stop_requested
from dbthroughput.measure.messages import Read, RoundRead, Timed
from dbthroughput.measure.worker.meter import Meter
from dbthroughput.measure.workload import Workload
from dbthroughput.system.channel import Channel
from dbthroughput.training.job import Job, Rarely
from dbthroughput.training.messages import Trial
from dbthroughput.training.stretch import (
    Intervals,
    batches_of,
    first_epoch,
    in_whole_steps,
    steady,
    with_usual_steps,
)
from dbthroughput.training.thresholds import FEW, FEWEST_BATCHES, PATIENCE
from dbthroughput.training.timeline import Batch, Stream
from dbthroughput.units import format_long_time

_MOST_BATCHES = 200_000  # a trial keeps the times of each, so it ends after this many


class Timing:
    main: Stream  # that of the rank which waits most
    pass_samples: int | None = None

    def __init__(
        self, job: Job, workload: Workload, trial: Trial, meter: Meter, channel: Channel
    ) -> None:
        self._job, self._workload, self._trial = job, workload, trial
        self._meter, self._channel = meter, channel
        self.intervals, self.longest_batch = Intervals(workload), 0.0
        self._ranks = 1.0  # all the samples, over those of the main stream's rank
        self._round: ExitStack | None = None
        self._round_since = self._past_rounds = 0.0
        self._sent = self._sent_ns = 0
        self._cpu_before = self._own_cpu = 0.0
        self._awaits_a_pass, self._take_rarely = False, Rarely(self._take_steady)

    def begin_round(self) -> None:
        """Starts a round, unless the job has begun one by training to show its loader."""
        if not self._round:
            self._round, self._round_since = ExitStack(), time.monotonic()
            self._round.enter_context(self._meter.round([]))
            self._cpu_before = self._job.cpu_of_loops()

    def warm_up(self, seconds: float) -> None:
        job = self._job
        job.resume(seconds)
        job.wait(bool)
        job.orders.restarts += 1
        self._round = None
        self._awaits_a_pass = bool(self._workload.passes or self._workload.loader)
        for stream in (each for rank in job.ranks() for each in rank):
            stream.log = []

    def read(self, command: Read) -> RoundRead:
        job, workload, counters = self._job, self._workload, self._meter.counters
        time.sleep(max(0, (command.start_at or 0) - time.monotonic_ns()) / 1e9)
        self.begin_round()
        # Only our own loop is sure to count passes as we do.
        last_pass = None if workload.job or workload.warmup else workload.passes
        passes = min(filter(None, [command.pause_at, last_pass]), default=None)
        job.resume(command.pause_after and command.pause_after / 1e9, passes)
        take = self._take_steady if workload.is_steady else self._take_raw
        is_done = job.wait(
            self._take_rarely if workload.is_steady else take, bool(command.pause_after)
        )
        is_done = is_done or job.status is not None or stop_requested()
        is_done = is_done or bool(command.pause_at and take())
        assert self._round
        self._round.close()
        self._past_rounds, self._round = self._seconds, None
        self._own_cpu += job.cpu_of_loops() - self._cpu_before
        if is_done:
            take(is_last=True)
            self._conclude()
        counters.items = self.intervals.samples
        return RoundRead(not is_done, stop_requested(), counters)

    def replay(self) -> float | None:
        """Returns the nanoseconds of a step while the hook gives a few batches again and again."""
        job, trial, started = self._job, self._trial, time.monotonic()
        found = Intervals(workload := self._workload.without_length())
        limit = max(trial.least_seconds, min(self._seconds, trial.most_seconds / 4))
        job.send_settings()
        if self.longest_batch:
            job.patience = PATIENCE * max(1, self.longest_batch)
        job.orders.replays = 1
        job.resume()

        def is_settled() -> bool:
            nonlocal found
            # The first steps may still have workers beside them.
            log = [batch for batch in batches_of(job.ranks()[0])[:-1] if batch.is_replayed][2:]
            log = [replace(x, samples=1, waited=0) for x in log[with_usual_steps(log) :]]
            found = Intervals.of(in_whole_steps(log), workload)
            is_long = found.nanoseconds >= 1e9 * trial.least_seconds / 2
            spent = time.monotonic() - started
            is_enough = spent > limit or (is_long and found.error <= trial.precision)
            return (is_enough and found.samples >= FEWEST_BATCHES) or spent > trial.most_seconds

        job.wait(Rarely(is_settled))
        is_settled()
        return found.nanoseconds / found.samples if found.samples >= FEWEST_BATCHES else None

    @property
    def _seconds(self) -> float:
        """How long the job has run in all rounds, with whatever lies between its epochs."""
        return self._past_rounds + bool(self._round) * (time.monotonic() - self._round_since)

    def _streams(self) -> list[list[Stream]]:
        for main, *others in (ranks := self._job.ranks()):
            if any(each.batches and each.samples is None for each in (main, *others)):
                raise UsageError(next(filter(None, self._job.uncounted), ""))
            while self._awaits_a_pass and main.log and not main.log[0].is_first:
                del main.log[0]
        return ranks

    def _take_raw(self, is_last: bool = False) -> bool:
        """Sends a loader's batches on as they come. Returns whether they are enough."""
        self.main = self._streams()[0][0]
        log = self.main.log or []
        # The newest may still get its step, and turn out to end a pass.
        whole = len(log) - (not (is_last or (log and log[-1].is_last)))
        for batch in log[:whole]:
            self.intervals.add(batch)
            self._awaits_a_pass = False
        del log[:whole]
        self._send()
        return self.intervals.is_full

    def _take_steady(self, is_last: bool = False) -> bool:
        """Works out the steady stretch of each rank. Returns whether that is enough."""
        workload, trial, has_ended = self._workload, self._trial, self._job.status is not None
        found: list[tuple[Intervals, Stream, list[Batch]]] = []
        for streams in self._streams():
            log = batches_of(streams)
            self.longest_batch = max([self.longest_batch, *(x.nanoseconds / 1e9 for x in log)])
            self.pass_samples = (
                self.pass_samples or sum(x.samples for x in first_epoch(log)) or None
            )
            log = log if has_ended or (log and log[-1].is_last) else log[:-1]
            stretch = steady(log, streams[0].facts, has_ended or bool(workload.passes))
            found.append((Intervals.of(stretch or log * is_last, workload), streams[0], log))
        lead, main, log = max(found, key=lambda x: x[0].totals.waited_ns / (x[0].nanoseconds or 1))
        self.intervals, self.main = lead, main
        self._ranks = sum(each.samples for each, *_ in found) / (lead.samples or 1)
        if not lead.totals.first_batches:  # their weight is spread over the stretch
            firsts = [batch.waited for batch in log if batch.is_first]
            lead.totals.first_batches, lead.totals.first_batch_ns = len(firsts), round(sum(firsts))
        if workload.has_length:
            return all(each.is_full for each, *_ in found)
        lead.passes = lead.passes or int(bool(self.pass_samples))  # even if its start is left out
        # Under gradient accumulation, many batches come before any step.
        has_steps = lead.totals.batches >= FEWEST_BATCHES and not 0 < main.learning_steps < FEW
        # Data that is read in order may stall anywhere, as where a buffer is refilled.
        is_typical = main.facts.shuffles or lead.passes or not main.passes
        # After a long set-up, a longer stretch costs little more.
        least = max(trial.least_seconds, min(self._meter.phases["set_up"], trial.most_seconds / 3))
        is_settled = lead.error <= trial.precision and lead.nanoseconds >= 1e9 * least
        is_late = self._seconds >= trial.most_seconds and len(log) >= FEWEST_BATCHES
        is_enough = len(log) >= trial.batches if trial.batches else is_settled and is_typical
        return bool(has_steps and is_enough) or is_late or len(log) > _MOST_BATCHES

    def _conclude(self) -> None:
        intervals, warn, counters = self.intervals, self._channel.warn, self._meter.counters
        intervals.close()
        if None in self._job.uncounted:
            warn(notices.ASSUMED_BATCH_SIZE)
        if any(self._job.uncounted):
            warn(notices.COUNTED_BATCHES)
        if self.main.missed_batches:
            warn(notices.MISSED_BATCHES)
        notice, is_unsettled = notices.UNSETTLED, intervals.error > self._trial.precision
        if self._job.status is not None:  # then the rate is that of all of it
            notice, is_unsettled = notices.JOB_TOO_SHORT, intervals.totals.batches < FEWEST_BATCHES
        if is_unsettled and not (self._workload.has_length or stop_requested()):
            seconds = format_long_time(intervals.nanoseconds / 1e9)
            warn(notice.format(batches=intervals.totals.batches, seconds=seconds))
        # A steady stretch is only a part of what ran, and gets that share of the CPU time.
        share = (
            min(1, intervals.nanoseconds / 1e9 / self._seconds) if self._workload.is_steady else 1
        )
        counters.other_cpu_seconds = share * max(0, counters.other_cpu_seconds - self._own_cpu)
        self._send(is_last=True)

    def _send(self, is_last: bool = False) -> None:
        intervals, workload, timings = self.intervals, self._workload, []
        cpu = self._own_cpu + bool(self._round) * (self._job.cpu_of_loops() - self._cpu_before)
        for samples, nanoseconds in intervals.closed[self._sent :]:
            wall, items = round(nanoseconds), round(samples * self._ranks)
            timings.append((self._sent_ns, wall, round(wall * cpu / self._seconds), items, 0))
            self._sent, self._sent_ns = self._sent + 1, self._sent_ns + wall
        totals = intervals.totals
        totals.consumer_ns = bool(workload.consumer) * round(
            intervals.nanoseconds - totals.waited_ns
        )
        if workload.step_time:  # an accelerator's wait for its very first batch is left out
            first = 0 if workload.is_steady else totals.first_batch_ns / (totals.first_batches or 1)
            idle = intervals.nanoseconds - first - totals.batches * workload.step_time * 1e9
            totals.steps, totals.starved_ns = totals.batches, max(0, round(idle))
        if timings or is_last:
            self._channel.send(Timed(0, timings, self._sent_ns, intervals.passes, totals))
