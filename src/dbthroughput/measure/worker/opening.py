"""Chooses the engine and opens a database's tables for it."""

from collections.abc import Sequence

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.source import PythonSource, RecordSource
from dbthroughput.notice import Notice


def choose_engine(backend: type[Backend], wanted: str) -> tuple[str, list[Notice]]:
    if wanted == "python" or not backend._has_native():
        return "python", []
    obstacle = backend._why_not_native()
    if obstacle is None:
        return "native", []
    if wanted == "native":
        raise Fault(f"the native engine cannot run, as {obstacle}; use --engine python")
    message = (
        f"The native engine cannot run, as {obstacle}. This rate includes the binding's cost; "
        "install the binding from its wheel to time the database alone."
    )
    return "python", [Notice("native-unavailable", message)]


def open_key_sources(database: Backend, tables: Sequence[str]) -> list[RecordSource]:
    """For listing keys, which is untimed and so need not use the run's engine."""
    cheapest = [database._open_key_source(name) for name in database._select(tables)]
    return open_sources(database, tables) if None in cheapest else list(filter(None, cheapest))


def open_sources(database: Backend, tables: Sequence[str]) -> list[RecordSource]:
    names = database._select(tables)
    if database._native:
        return [database._open_native_cursor(name) for name in names]
    return [PythonSource(database._open_table(name)) for name in names]
