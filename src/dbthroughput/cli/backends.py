"""`dbthroughput backends`."""

import sys
from contextlib import redirect_stdout

import click

from dbthroughput.backends.faults import describe_exception
from dbthroughput.backends.registry import BrokenBackend, Registration, registrations
from dbthroughput.cli.program import show
from dbthroughput.cli.widgets import show_table
from dbthroughput.report.terminal import printable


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
        obstacle = backend._why_not_native()
    except Exception as error:
        problem = str(error) if isinstance(error, BrokenBackend) else describe_exception(error)
        notes.append(f"{name} is unavailable: {problem}")
        return [name, "unavailable", "", ""]
    if obstacle:
        notes.append(f"{name} lacks the native engine: {obstacle}")
    for option_name, option in backend.known_options.items():
        values = "|".join(option.choices) or "TEXT"
        notes.append(
            f"{name} option {option_name}={values} (default: {option.default}). {option.help}"
        )
    supports = [method for method in ("detect", "tables", "write") if backend._implements(method)]
    supports += ["shuffle"] * backend._can("getter") + ["ranges"] * backend._can("records_from")
    engines = "native, python" if backend._has_native() and not obstacle else "python"
    return [name, engines, ", ".join(supports), "; ".join(libraries)]
