"""Sampling profilers that wrap the timed loop, and which of them a file name asks for."""

from contextlib import AbstractContextManager, ExitStack
from importlib import import_module
from typing import Protocol

from dbthroughput.errors import UsageError
from dbthroughput.measure.messages import Profiled
from dbthroughput.measure.workload import Workload

# By profiler and file ending. The empty ending is for any other name.
_FORMATS = {
    "pyinstrument": {
        ".html": "html",
        ".pstats": "pstats",
        ".speedscope.json": "speedscope",
        "": "text",
    },
    "py-spy": {".svg": "flamegraph", ".speedscope.json": "speedscope", "": "raw"},
}


class Profiler(Protocol):
    def sampling(self) -> AbstractContextManager[object]:
        """Is entered for each stretch of timed reading."""

    def finish(self) -> Profiled: ...


def choose_profiler(file: str | None, wanted: str | None) -> str | None:
    if file is None:
        if wanted:
            raise UsageError("--profiler needs --profile FILE")
        return None
    able = [name for name in _FORMATS if _ending(name, file)] or list(_FORMATS)
    if wanted and wanted not in able:
        raise UsageError(f"{wanted} cannot write {_ending(able[0], file)} files; {able[0]} can")
    return wanted or able[0]


def start_profiler(workload: Workload, resources: ExitStack, lifeline: int) -> Profiler:
    """It will render the format that the name of the workload's file asks for.

    `lifeline` is a pipe that the command closes when it is done with this worker, or dies.
    """
    profiler, file = workload.profiler or "", workload.profile or ""
    module = import_module(f"{__name__}.{profiler.replace('-', '_')}")
    started: Profiler = module.Profiler(
        _FORMATS[profiler][_ending(profiler, file)],
        resources,
        lifeline,
        not workload.subject.is_ours,
    )
    return started


def _ending(profiler: str, file: str) -> str:
    return next(ending for ending in _FORMATS[profiler] if file.lower().endswith(ending))
