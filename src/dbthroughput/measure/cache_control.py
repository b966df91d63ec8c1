"""Carries out what a cache policy asks for, through one worker on each host."""

import mmap
from typing import Any

from dbthroughput.measure.messages import CheckCache, Command, Evict, LoadCache, Reopen
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_workers import RunWorkers
from dbthroughput.measure.series import Series
from dbthroughput.measure.statistics import FULLY_CACHED, is_notable_fetch


class WorkerCacheControl:
    def __init__(self, plan: Plan, series: Series, workers: RunWorkers) -> None:
        self._dataset, self._group = plan.dataset, plan.group
        self._series, self._workers, self._log = series, workers, workers.log

    def load(self) -> None:
        self._once_per_host(LoadCache(afresh=self._series.must_reload(self._dataset)))

    def evict(self) -> None:
        self._series.forget_loading(self._dataset)
        self._workers.tell(Reopen())
        self._once_per_host(Evict())

    def check(self) -> float | None:
        share: float | None = self._once_per_host(CheckCache())
        if share is not None:
            self._log.cached_fractions.append(share)
        return share

    def read_only_memory(self) -> bool:
        return all(self._group.exchange(not self.has_fetched()))

    def has_fetched(self) -> bool:
        """Whether this rank's timed reading may have come from storage."""
        counters = self._log.counters
        if (fetched := self._log.if_counted(counters.disk_bytes)) is None:
            return (self._log.cached_fraction or 0) < FULLY_CACHED and self._group.leads_host
        faulted = counters.major_faults * mmap.PAGESIZE
        return is_notable_fetch(max(fetched, faulted), self._log.bytes_read)

    def _once_per_host(self, command: Command) -> Any:
        self._group.exchange(None)
        answer = self._workers.ask_first(command) if self._group.leads_host else None
        self._group.exchange(None)
        return answer
