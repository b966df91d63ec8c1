"""What to read and how. Each option is declared here once, for the library and every command."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from dbthroughput.errors import UsageError
from dbthroughput.measure import kinds
from dbthroughput.measure.kinds import Kind
from dbthroughput.system.shell import shell_command

MAX_INTERVALS = 1_000_000
DEFAULT_INTERVAL = 0.25
DEFAULT_REPEAT = 10

_EXCLUSIVE = [("interval", "report_interval"), ("repeat", "duration", "passes")]
_WHAT, _LENGTH, _CHECKS, _PROFILE = "What to read", "How long", "Checks", "Profiling"


@dataclass(frozen=True)
class Option:
    kind: Kind
    group: str
    help: str


def _about(kind: Kind, group: str, help: str) -> dict[str, Option]:
    return {"option": Option(kind, group, help)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Workload:
    path: str
    type: str | None = field(
        default=None,
        metadata=_about(kinds.TEXT, _WHAT, "The backend. Default: detected from the files."),
    )
    engine: str = field(
        default="auto",
        metadata=_about(
            kinds.choice("auto", "native", "python"),
            _WHAT,
            "native times the database; python, what a Python loader gets. "
            "Default: auto, which is native where possible.",
        ),
    )
    table: tuple[str, ...] = field(
        default=(),
        metadata=_about(kinds.NAMES, _WHAT, "Read only this table; repeatable. Default: all."),
    )
    lock: str | None = field(
        default=None,
        metadata=_about(
            kinds.choice("auto", "on", "off"),
            _WHAT,
            "LMDB's reader lock. Default: auto, only when another process has it open.",
        ),
    )
    option: Mapping[str, str] = field(
        default_factory=dict,
        metadata=_about(kinds.ASSIGNMENTS, _WHAT, "An option of a plug-in backend; repeatable."),
    )
    interval: float | None = field(
        default=None,
        metadata=_about(kinds.duration(), _LENGTH, "The length of an interval. Default: 250ms."),
    )
    report_interval: int | None = field(
        default=None,
        metadata=_about(kinds.count(), _LENGTH, "Make each interval N items instead."),
    )
    repeat: int | None = field(
        default=None,
        metadata=_about(kinds.count(MAX_INTERVALS), _LENGTH, "End after N intervals. Default: 10."),
    )
    duration: float | None = field(
        default=None,
        metadata=_about(kinds.duration(), _LENGTH, "Or end after this much timed reading."),
    )
    passes: int | None = field(
        default=None,
        metadata=_about(kinds.count(), _LENGTH, "Or end after reading every record N times."),
    )
    warmup: float = field(
        default=0.0,
        metadata=_about(kinds.duration(0), _LENGTH, "Read untimed first. Default: none."),
    )
    verify_checksums: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _CHECKS, "Have LevelDB check each block. Slower."),
    )
    checksum: bool = field(
        default=False,
        metadata=_about(kinds.FLAG, _CHECKS, "Report the CRC-32 of all bytes read. Slower."),
    )
    profile: str | None = field(
        default=None,
        metadata=_about(
            kinds.PATH,
            _PROFILE,
            "Profile the timed loop, in the format of the ending: "
            ".html, .txt, .pstats, .speedscope.json or .svg.",
        ),
    )
    profiler: str | None = field(
        default=None,
        metadata=_about(
            kinds.choice("pyinstrument", "py-spy"),
            _PROFILE,
            "py-spy sees native code. Default: py-spy for .svg, otherwise pyinstrument.",
        ),
    )

    def command(self) -> str:
        """The shell command that runs this workload."""
        path = f"./{self.path}" if self.path.startswith("-") else self.path
        words = ["dbthroughput", "run", path]
        defaults = Workload(path=self.path)
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            if value == getattr(defaults, name) or (name, value) == ("lock", "auto"):
                continue
            if option.kind.metavar is None:
                words.append(flag_of(name))
                continue
            for text in option.kind.spell(value):
                words += [flag_of(name), text]
        return shell_command(words)


OPTIONS: dict[str, Option] = {
    each.name: each.metadata["option"] for each in fields(Workload) if each.metadata
}


def make_workload(path: str | os.PathLike[str], options: Mapping[str, Any]) -> Workload:
    """Check `options`, given as text or as Python values, and fill in the run's length."""
    values = {}
    for name, value in options.items():
        if name not in OPTIONS:
            raise UsageError(f"there is no option {name!r}; there are {', '.join(OPTIONS)}")
        try:
            if value is not None:
                values[name] = OPTIONS[name].kind.convert(value)
        except (UsageError, TypeError) as error:
            raise UsageError(f"{flag_of(name)}: {error}") from None
    for names in _EXCLUSIVE:
        if len(given := [flag_of(name) for name in names if name in values]) > 1:
            raise UsageError(f"{' and '.join(given)} contradict each other; give only one")
    workload = Workload(path=kinds.PATH.convert(path), **values)
    if workload.report_interval is None:
        workload = replace(workload, interval=workload.interval or DEFAULT_INTERVAL)
    if workload.duration is None and workload.passes is None:
        workload = replace(workload, repeat=workload.repeat or DEFAULT_REPEAT)
    if workload.interval and (workload.duration or 0) / workload.interval > MAX_INTERVALS:
        raise UsageError(f"a run has at most {MAX_INTERVALS:,} intervals; use a longer --interval")
    return workload
