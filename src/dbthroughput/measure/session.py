"""The command's side of a run: starts a worker and makes a result of what it sends."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbthroughput.backends.faults import errors_about
from dbthroughput.errors import DatabaseError, Error
from dbthroughput.measure.plan import Plan
from dbthroughput.measure.result import (
    DatabaseFacts,
    Interval,
    Result,
    Run,
    as_plain_data,
    summarize,
)
from dbthroughput.measure.workload import Workload
from dbthroughput.notice import Notice
from dbthroughput.system.atomic import write_file
from dbthroughput.system.channel import Message
from dbthroughput.system.worker import Worker, WorkerDied

_JOB = "dbthroughput.measure.reader:read_database"
_SECONDS_TO_STOP = 1
_SECONDS_TO_STOP_AND_RENDER = 10


class Listener:
    """Hears of a run while it goes on."""

    def opened(self, database: DatabaseFacts, workload: Workload) -> None:
        """The first record has been read."""

    def measured(self, intervals: Sequence[Interval]) -> None:
        """These intervals have just finished."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended a run that had measured something."""

    def __init__(self, result: Result) -> None:
        self.result = result


def measure(plan: Plan, listener: Listener) -> Result:
    path = Path(plan.workload.path)
    request = {
        "workload": as_plain_data(plan.workload),
        "backend": as_plain_data(plan.backend),
        "options": plan.backend_options,
    }
    record = _Record(plan, listener)
    with Worker(_JOB, request) as worker:
        try:
            for message in worker.messages():
                record.take(message)
        except KeyboardInterrupt:
            _wind_down(worker, record, plan.workload)
            if not record.intervals:
                raise
            raise Interrupted(replace(record.result(), complete=False)) from None
        except WorkerDied as death:
            cause = str(death)
            if death.crashed:
                with errors_about(path):
                    cause = f"{cause}: {plan.backend.load()._explain_crash(path)}"
            raise DatabaseError(path, cause) from None
    if not record.latest.get("complete"):
        raise DatabaseError(path, "the worker process was stopped by SIGTERM from elsewhere")
    return record.result()


def _wind_down(worker: Worker, record: "_Record", workload: Workload) -> None:
    """Let the worker finish its interval, render its profile and release its locks."""
    worker.ask_to_stop()
    seconds = _SECONDS_TO_STOP_AND_RENDER if workload.profile else _SECONDS_TO_STOP
    with suppress(Error, TimeoutError, ValueError):  # ValueError: we cut a message in two
        for message in worker.messages(seconds):
            record.take(message)


class _Record:
    def __init__(self, plan: Plan, listener: Listener) -> None:
        self.intervals: list[Interval] = []
        self.latest: dict[str, Any] = {}
        self._type = plan.backend.name
        self._workload = plan.workload
        self._listener = listener

    def take(self, message: Message) -> None:
        self.latest |= message
        if opened := message.get("opened"):
            self._workload = replace(self._workload, engine=opened["engine"])
            self._listener.opened(self._database(), self._workload)
        elif timings := message.get("intervals"):
            origin = self.latest.setdefault("origin", timings[0][0])
            intervals = [
                Interval(
                    index=index,
                    start=(start - origin) / 1e9,
                    seconds=wall / 1e9,
                    cpu_seconds=cpu / 1e9,
                    items=items,
                    bytes=size,
                )
                for index, (start, wall, cpu, items, size) in enumerate(
                    timings, len(self.intervals)
                )
            ]
            self.intervals += intervals
            self._listener.measured(intervals)
        elif "profile" in message and self._workload.profile:
            write_file(Path(self._workload.profile), message["profile"].encode("latin-1"))

    def result(self) -> Result:
        latest, opened = self.latest, self.latest["opened"]
        summary = summarize(self.intervals, latest["wraps"], latest.get("crc32"))
        return Result(
            command=self._workload.command(),
            database=self._database(),
            workload=self._workload,
            machine=opened["machine"],
            runs=(Run(phases=latest["phases"], intervals=tuple(self.intervals), summary=summary),),
            summary=summary,
            warnings=tuple(Notice(**notice) for notice in latest["warnings"]),
            complete=True,
        )

    def _database(self) -> DatabaseFacts:
        opened = self.latest["opened"]
        return DatabaseFacts(
            path=self._workload.path,
            type=self._type,
            size_bytes=opened["size_bytes"],
            records=opened["records"],
        )
