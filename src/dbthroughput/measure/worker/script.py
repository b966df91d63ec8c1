"""The loader of a training script, which runs in that script's own process."""

import os
import signal
from typing import Any

from dbthroughput import notices
from dbthroughput.measure.jobs.script import Script
from dbthroughput.measure.messages import JobFacts, Opened
from dbthroughput.measure.worker.loader import OpenLoader

_BATCHES_TO_FIND_THE_DATA = 2


class OpenScript(OpenLoader):
    _facts: JobFacts | None = None
    _knows_its_rank = False

    def open(self) -> Opened:
        workload, script = self._workload, self._script
        if not self._facts:
            with self._meter.loading_code("set_up"):
                self._facts = self._set_up()
        counts_items = workload.report_interval and not self._start.trial
        is_exact = workload.step_time or workload.latency or workload.cache_policy.holds
        script.one_at_a_time = bool(is_exact or counts_items)
        opened = super().open()
        opened.job = self._facts
        opened.process_groups.append(script.process_group())
        return opened

    def own_delay_ns(self) -> int:
        return self._script.take_delay_ns()

    def reports(self) -> list[Any]:
        """Only the set-up has run in the other ranks."""
        trial = self._start.trial
        return [
            *(self._script.reports() if trial and trial.is_surveyed else ()),
            *super().reports(),
        ]

    def _make_passes(self, scratch: str) -> Any:
        # The script must find what a shell would have given it.
        os.environ["PYTHONPATH"] = self._start.python_path or ""
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        self._script = self.enter_context(Script(self._start, scratch))
        return self._script

    def _set_up(self) -> JobFacts:
        script, learns = self._script, self._workload.step_time is None
        facts = script.start(learns)
        if not self._start.files.parts and not self._workload.path:
            if not learns:
                script.begin({}, self._workload.batch_size, 0, False, False)
                for _ in range(_BATCHES_TO_FIND_THE_DATA):
                    script.fetch()
            facts.data_path = script.data_path(facts)
        script.end_own_workers()
        self._code.note_script(facts.script)
        if learns and facts.step_seconds is None:
            self._channel.warn(notices.NO_STEPS)
        if facts.has_other_ranks:
            self._channel.warn(notices.ONE_RANK)
        return facts
