"""`dbthroughput backends`."""

import sys
from contextlib import redirect_stdout

import click

from dbthroughput.backends.faults import describe_exception
from dbthroughput.backends.format import Capability, NativeReading, Writing
from dbthroughput.backends.registry import BrokenBackend, Registration, registrations
from dbthroughput.cli.program import show
from dbthroughput.cli.widgets import show_table
from dbthroughput.masking import printable

_WORDS = {
    "detect": Capability.DETECT,
    "tables": Capability.TABLES,
    "shuffle": Capability.FETCH,
    "prefetch": Capability.PREFETCH,
    "ranges": Capability.RANGES,
    "direct": Capability.DIRECT,
    "remote": Capability.REMOTE,
}


@click.command("backends")
def command() -> None:
    """List the database types, and what each lacks here."""
    notes: list[str] = []
    with redirect_stdout(sys.stderr):
        rows = [_describe(registration, notes) for registration in registrations()]
    show_table(["type", "engines", "supports", "libraries"], rows)
    if notes:
        show("\n" + "".join(f"{printable(note)}\n" for note in notes))


def _describe(registration: Registration, notes: list[str]) -> list[str]:
    name = registration.name
    try:
        backend = registration.load()
        libraries = [f"{library} {version}" for library, version in backend.versions().items()]
        obstacle = backend.native_obstacle() if isinstance(backend, NativeReading) else None
    except Exception as error:
        problem = str(error) if isinstance(error, BrokenBackend) else describe_exception(error)
        notes.append(f"{name} is unavailable: {problem}")
        return [name, "unavailable", "", ""]
    if obstacle:
        notes.append(f"{name} lacks the native engine: {obstacle}")
    for option_name, option in backend.options.items():
        values = "|".join(option.choices) or "TEXT"
        notes.append(
            f"{name} option {option_name}={values} (default: {option.default}). {option.help}"
        )
    supports = [word for word, needed in _WORDS.items() if needed in backend.capabilities]
    if isinstance(backend, Writing):
        supports.append("write")
    engines = "native, python" if isinstance(backend, NativeReading) and not obstacle else "python"
    return [name, engines, ", ".join(supports), "; ".join(libraries)]
