"""Carries out what a cache policy asks for, through one worker on each host."""

import mmap
from typing import Any

from dbthroughput.measure.messages import (
    CheckCache,
    Command,
    Evict,
    Fill,
    LoadCache,
    MeasureData,
    Reopen,
    Trim,
    Trimmed,
    Unmap,
    WarmUp,
)
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.run_log import HeldRound
from dbthroughput.measure.run_workers import RunWorkers
from dbthroughput.measure.series import Series
from dbthroughput.measure.statistics import FULLY_CACHED, is_notable_fetch


class WorkerCacheControl:
    def __init__(self, plan: Plan, series: Series, workers: RunWorkers) -> None:
        self._dataset, self._group = plan.dataset, plan.group
        self._series, self._workers, self._log = series, workers, workers.log
        self._plan = plan
        self._data_size: int | None = None
        self._cached = self._trimmed_at = 0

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

    def data_size(self) -> int:
        if self._data_size is None:
            self._data_size = round(
                max(self._group.exchange(self._once_per_host(MeasureData()) or 0))
            )
        return self._data_size

    def fill(self, size: float) -> None:
        facts, plan = self._log.opened[0].data_loader, self._plan
        scans = plan.workload.order == "sequential" and not (facts and facts.shuffles)
        is_zipf = plan.workload.order == "zipf"
        self._note(self._once_per_host(Fill(size, plan.shares if scans else None, is_zipf)))

    def read_untimed(self, seconds: float) -> None:
        self._workers.tell(WarmUp(seconds))

    def trim(self, size: float) -> float:
        self._workers.tell(Unmap())
        return max(self._group.exchange(self._note(self._once_per_host(Trim(size)))))

    def read_only_memory(self) -> bool:
        return all(self._group.exchange(not self.has_fetched()))

    def has_fetched(self) -> bool:
        """Whether this rank's timed reading may have come from storage."""
        counters = self._log.counters
        if (fetched := self._log.if_counted(counters.disk_bytes)) is None:
            return (self._log.cached_fraction or 0) < FULLY_CACHED and self._group.leads_host
        faulted = counters.major_faults * mmap.PAGESIZE
        return is_notable_fetch(max(fetched, faulted), self._log.bytes_read)

    def _note(self, trimmed: Trimmed | None) -> float:
        """Returns how much the cache had grown."""
        if trimmed is None:
            return 0
        start, self._cached = self._cached, trimmed.after
        since, self._trimmed_at = self._trimmed_at, self._log.until_ns
        mean = (start + trimmed.before) / 2
        self._log.held.append(HeldRound(self._trimmed_at - since, mean, self.data_size()))
        return trimmed.before - start

    def _once_per_host(self, command: Command) -> Any:
        self._group.exchange(None)
        answer = self._workers.ask_first(command) if self._group.leads_host else None
        self._group.exchange(None)
        return answer
