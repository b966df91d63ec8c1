"""Sampling profilers that wrap the timed loop, and which of them a file name asks for."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module

from dbthroughput.errors import UsageError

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


@dataclass(frozen=True)
class Profile:
    content: bytes
    sampled: bool  # false if the run was over before the first sample


def choose_profiler(file: str | None, wanted: str | None) -> str | None:
    if file is None:
        if wanted:
            raise UsageError("--profiler needs --profile FILE")
        return None
    able = [name for name in _FORMATS if _ending(name, file)] or list(_FORMATS)
    if wanted and wanted not in able:
        raise UsageError(f"{wanted} cannot write {_ending(able[0], file)} files; {able[0]} can")
    return wanted or able[0]


def record_profile(profiler: str, file: str, work: Callable[[], None]) -> Profile:
    """Call `work` under `profiler`, and render the format that the name `file` asks for."""
    module = import_module(f"{__name__}.{profiler.replace('-', '_')}")
    profile: Profile = module.record(work, _FORMATS[profiler][_ending(profiler, file)])
    return profile


def _ending(profiler: str, file: str) -> str:
    return next(ending for ending in _FORMATS[profiler] if file.lower().endswith(ending))
