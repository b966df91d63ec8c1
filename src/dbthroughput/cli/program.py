"""What both programs do around a command: signals, errors and exit statuses."""

import gc
import io
import os
import signal
import sys
from typing import NoReturn

import click

from dbthroughput.errors import Error, UsageError
from dbthroughput.report.terminal import printable

GATE_FAILED, WRONG_USAGE, FAILED, INCONCLUSIVE = 1, 2, 3, 4

_signals_received: list[int] = []


def run_program(command: click.Command, name: str) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as nohup sets it
        signal.signal(signal.SIGHUP, _interrupt)
    try:
        sys.exit(_exit_status(command, name))
    except BrokenPipeError:
        # Nobody is reading, so there must be nothing left to flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.exit(128 + signal.SIGPIPE)
    finally:
        gc.freeze()  # searching for garbage at exit would take a twentieth of a short command


def _exit_status(command: click.Command, name: str) -> int:
    try:
        with command.make_context(name, sys.argv[1:]) as context:
            command.invoke(context)
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.ClickException as error:
        if not isinstance(error, click.exceptions.NoArgsIsHelpError):
            # click's messages quote the arguments, and `message` is declared final.
            vars(error)["message"] = printable(error.message)
        error.show()
        return WRONG_USAGE
    except Error as error:
        for traceback in getattr(error, "__notes__", ()):  # of a user's function
            tell("".join(f"{printable(line)}\n" for line in traceback.split("\n")))
        tell(f"error: {printable(str(error))}\n")
        return exit_status_of(error)
    except KeyboardInterrupt:
        tell("interrupted\n")
        return 128 + (_signals_received or [signal.SIGINT])[0]
    return 0


def exit_status_of(error: Error) -> int:
    return WRONG_USAGE if isinstance(error, UsageError) else FAILED


def _interrupt(number: int, frame: object) -> None:
    _signals_received.append(number)
    if len(_signals_received) == 1:  # a second must not cut the clean-up short
        raise KeyboardInterrupt


def show(text: str) -> None:
    """Write results."""
    try:
        click.echo(text, nl=False)
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        raise Error(f"cannot write to standard output: {error.strerror}") from None


def tell(text: str) -> None:
    """Write anything that is not a result."""
    click.echo(text, nl=False, err=True)
