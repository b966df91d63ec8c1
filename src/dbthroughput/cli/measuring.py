"""Runs workloads for a command, which reports an interrupted run as it does a finished one."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from pathlib import Path

import click

from dbthroughput.analysis.gates import gate_failures
from dbthroughput.analysis.warnings import with_warnings
from dbthroughput.cli.program import GATE_FAILED, exit_status_of, tell
from dbthroughput.compat import Self
from dbthroughput.errors import Error
from dbthroughput.measure.listener import Listener
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.result import Gate, Result
from dbthroughput.measure.runs import measure
from dbthroughput.measure.workload import Workload
from dbthroughput.report.terminal import warning_lines
from dbthroughput.system.mpi_group import join_group
from dbthroughput.system.ranks import RankGroup


class Display(Listener):
    """What a command shows of a run."""

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        if not sys.stderr.isatty():
            return super().listing(total)
        from dbthroughput.cli.widgets import progress_bar

        return progress_bar("Listing keys", total)

    def finished(self, result: Result) -> None:
        """The run has ended, or was interrupted."""
        tell(warning_lines(result.warnings))


class ProgressDisplay(Display):
    """A bar over many runs, which is drawn only between them."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._bar = ExitStack()
        self._advance: Callable[[int], None] | None = None

    def listing(self, total: int | None) -> AbstractContextManager[Callable[[int], None]]:
        self.__exit__()  # a terminal has room for one bar
        return super().listing(total)

    def advanced(self, done: int, total: int) -> None:
        if not sys.stderr.isatty():
            return
        if self._advance is None:
            from dbthroughput.cli.widgets import progress_bar

            self._advance = self._bar.enter_context(progress_bar(self._label, total, animate=False))
        self._advance(done)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._advance = None
        self._bar.close()


def measure_and_report(
    workload: Workload,
    display: Display,
    outputs: Sequence[Path] = (),
    min_rate: float | None = None,
    min_utilisation: float | None = None,
) -> None:
    group = RankGroup()
    try:
        with join_group(workload.mpi) as group:
            result = measure(make_plan(workload, outputs, group), display)
    except Error as error:
        if group.rank == 0:
            raise
        raise click.exceptions.Exit(exit_status_of(error)) from None  # rank 0 tells the cause
    if min_rate is not None or min_utilisation is not None:
        gate = Gate(min_rate=min_rate, min_utilisation=min_utilisation, passed=False)
        passed = result.complete and not gate_failures(gate, result.summary)
        result = replace(result, gate=replace(gate, passed=passed))
    if group.rank == 0:
        display.finished(with_warnings(result))
    if not result.complete:
        raise KeyboardInterrupt
    # From rank 0 alone: a launcher may kill it, before it has reported, once another rank fails.
    if result.gate and not result.gate.passed and group.rank == 0:
        tell("".join(f"failed: {each}\n" for each in gate_failures(result.gate, result.summary)))
        raise click.exceptions.Exit(GATE_FAILED)
