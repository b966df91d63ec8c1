"""Runs one piece of work in a worker, so that an engine can neither kill us nor delay Ctrl-C."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Record
from dbthroughput.backends.detection import identify
from dbthroughput.backends.faults import errors_about, explaining_deaths
from dbthroughput.backends.registry import Registration
from dbthroughput.errors import DatabaseError, UsageError
from dbthroughput.system.atomic import creating
from dbthroughput.system.channel import Channel, Message
from dbthroughput.system.crew import Crew

# Takes what is being done, how many records are done, and of how many if that is known.
OnProgress = Callable[[str, int, int | None], object]


def ignore_progress(step: str, done: int, total: int | None) -> None:
    pass


@dataclass(frozen=True)
class Source:
    """A database to read."""

    path: str
    backend: Registration
    options: Mapping[str, str]
    tables: Sequence[str]

    @classmethod
    def find(
        cls,
        path: str,
        type_name: str | None,
        options: Mapping[str, str],
        tables: Sequence[str],
        verifying: bool,
    ) -> Self:
        registration = identify(Path(path), type_name)
        if tables:
            registration.require_tables()
        if verifying and "verify_checksums" in registration.load().known_options:
            options = {"verify_checksums": "on", **options}
        return cls(path, registration, registration.resolve_options(options), tables)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        backend = Registration(**message["backend"])
        return cls(message["path"], backend, message["options"], message["tables"])

    def open(self, channel: Channel) -> Backend:
        backend = self.backend.load()
        return backend(Path(self.path), self.options, _lean=True, _on_warning=channel.warn)


class Progress:
    """The worker's count of the records in one step."""

    def __init__(self, channel: Channel, step: str, total: int | None) -> None:
        self.records = 0
        self._channel = channel
        channel.send({"step": step, "total": total, "records": 0})

    def add(self, records: int) -> None:
        self.records += records
        self._channel.send_progress("records", self.records)

    def counting(self, batches: Iterable[list[Record]]) -> Iterator[Record]:
        """By batches, so that it costs nothing for each record."""

        def counted(batch: list[Record]) -> list[Record]:
            self.add(len(batch))
            return batch

        return chain.from_iterable(map(counted, batches))


def run_job(
    job: Callable[[Message, Channel], None],
    request: Message,
    source: Source,
    on_progress: OnProgress = ignore_progress,
    waiting: Callable[[], None] = lambda: None,
) -> Message:
    """All that the job sent, merged, and its warnings. A crash is put down to `source`.

    `waiting` is called often, and ends the job by raising.
    """
    replies: Message = {}
    path = Path(source.path)
    explain_crash = source.backend.crash_explainer(path, source.options)
    with (
        Crew(f"{job.__module__}:{job.__name__}", [request]) as crew,
        explaining_deaths(path, explain_crash),
    ):
        while not crew.finished:
            waiting()
            for _, message in crew.receive():
                replies |= message
                if "records" in message:
                    on_progress(replies["step"], replies["records"], replies["total"])
    return replies | {"warnings": list(crew.warnings.values())}


@contextmanager
def new_database(path: Path, backend: Registration) -> Iterator[Path]:
    """Yields where to build it. Errors about that place come out as errors about `path`."""
    if not backend.load()._implements("write"):
        raise UsageError(f"the backend {backend.name} cannot write databases")
    with errors_about(path), creating(path) as staged:
        try:
            yield staged
        except DatabaseError as error:
            if error.path != str(staged):
                raise
            renamed = DatabaseError(path, error.cause.replace(str(staged), str(path)))
            renamed.warnings = error.warnings
            raise renamed from None
