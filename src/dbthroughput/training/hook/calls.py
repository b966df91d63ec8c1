"""Records what goes into a loader's calls and lines, and what comes out, while it is traced.

Work that is done again shows as the same arguments with the same result. Work that is thrown away
shows as a line that makes or reads far more than the batch holds.
"""

from __future__ import annotations

import dis
import math
import os
from collections import Counter, defaultdict
from functools import lru_cache
from os import listdir, readlink, stat
from os.path import abspath
from types import CodeType, FrameType
from typing import Any

from ..thresholds import COSTLY_SECONDS, TINY_SECONDS
from .notes import open_file
from .objects import attribute, raise_unless_ours
from .stacks import RESUMABLE, Stacks, locals_of, name_of
from .values import Contents, fingerprint, is_path, is_undecoded

_OWN_BYTES = 32  # that we read to count the others
_MOST_OBSERVATIONS = 200  # of one site, in one report


class Site:
    """A function of the user's, a library's function that one of their lines calls, or a line."""

    def __init__(self, code: CodeType | None) -> None:
        self.code = code and (code.co_filename, code.co_firstlineno, code.co_name)
        self.runs = self.costly_runs = 0
        # Fingerprints of the arguments and the result, the result's bytes, and the file it opens.
        self.observations: list[tuple[int | None, int | None, int, str | None]] = []

    def observe(self, arguments: Any, result: Any, path: str | None) -> None:
        self.costly_runs += 1
        if len(self.observations) < _MOST_OBSERVATIONS:
            outcome = None if result is None else fingerprint(result)
            size = round(Contents(result).bytes)
            self.observations.append((fingerprint(arguments, True), outcome, size, path))


class Line:
    """The totals of one of the user's lines, with all that it calls in libraries."""

    def __init__(self) -> None:
        self.seconds = self.tiny_seconds = self.read_bytes = 0.0
        self.made_bytes = self.made_values = self.numbers = 0.0
        self.shape: tuple[int, ...] = ()  # of the largest array that it has made
        self.takes_arrays = self.makes_handles = self.reads_chunks = False


class _Running:
    """A call that has not returned yet. One of the user's also has a current line."""

    def __init__(self, frame: FrameType, own: _Running | None, clock: float) -> None:
        self.frame, self.own, self.called_at = frame, own, clock  # own: the innermost of the user's
        self.site: Site | None = None
        self.arguments: list[Any] = []
        self.line: Line | None = None
        self.number, self.reached_at = 0, clock
        self.inputs: dict[str, Any] = {}  # the variables that its statement has read so far
        self.identities: dict[str, int] = {}  # of all its variables, before this line
        self.undecoded: list[Any] = []  # images that this line may decode
        self.made: dict[object, Counter[str]] = defaultdict(Counter)  # by the function that did
        self.files: set[str] | None = None  # that were open before this line


class Calls:
    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self.sites: dict[tuple[str, int, str], Site] = {}  # by file, line and function
        self.lines: dict[tuple[str, int], Line] = defaultdict(Line)
        self._running: list[_Running] = []
        self._clock = self._read_at = 0.0
        self._bytes_read = 0

    def begin(self) -> None:
        self._bytes_read = _bytes_read()

    def end(self) -> None:
        """Lets go of the job's objects. A call that outlasted the trace may yet open a file."""
        for call in self._running:
            if call.site and call.own is not call and (path := _path_among(call.arguments)):
                call.site.observe(call.arguments, None, path)
        self._running.clear()

    def facts(self) -> dict[str, Any]:
        sites = ((key, vars(site)) for key, site in self.sites.items() if site.observations)
        return {
            "sites": [(abspath(key[0]), *key[1:], site) for key, site in sites],
            "lines": [(abspath(file), number, vars(x)) for (file, number), x in self.lines.items()],
        }

    def on_event(self, frame: FrameType, event: str, argument: Any, seconds: float) -> None:
        """Takes one event of the trace, `seconds` after the one before."""
        self._clock += seconds
        top = self._running[-1] if self._running else None
        if line := top and top.own and top.own.line:
            line.seconds += seconds
            line.tiny_seconds += seconds * (seconds < TINY_SECONDS)
        if event == "call":
            self._enter(frame, top)
        elif top and top.frame is frame and event == "line" and top.own is top:
            self._leave_line(top, None)
            self._reach_line(top)
        elif top and top.frame is frame and event == "return":
            self._leave(self._running.pop(), argument)

    def _enter(self, frame: FrameType, caller: _Running | None) -> None:
        own, code = caller and caller.own, frame.f_code
        self._running.append(call := _Running(frame, own, self._clock))
        if self._stacks.is_own(code.co_filename, own.frame.f_code.co_filename if own else ""):
            self._count_reads(own)
            call.own, place = call, (code.co_filename, 0)
        elif own and (own is caller or code.co_filename in self._stacks.transforms):
            place = own.frame.f_code.co_filename, own.number
        else:
            return
        if not (code.co_flags & RESUMABLE or code.co_name.startswith("<")):
            call.site = self._site(*place, name_of(frame), code)
            call.arguments = list(locals_of(frame, is_call=True).values())
        if call.own is call and code.co_flags & RESUMABLE:  # it goes on in the middle of a line
            self._reach_line(call)

    def _leave(self, call: _Running, result: Any) -> None:
        own, code = call.own, call.frame.f_code
        if own is call:
            self._leave_line(call, result)
        if self._clock - call.called_at < COSTLY_SECONDS:
            return
        if own and own is not call and not any(x.frame.f_code is code for x in self._running):
            self._note_made(own, code, result)
            if own.line and code.co_name == "__getitem__" and call.arguments:
                own.line.reads_chunks |= attribute(call.arguments[0], "chunks") is not None
        if call.site and (call.arguments or not code.co_argcount):
            arguments = call.arguments
            if code.co_name == "__init__":
                result, *arguments = arguments
            call.site.observe(arguments, result, None if own is call else _path_among(arguments))

    def _reach_line(self, call: _Running) -> None:
        frame, variables = call.frame, locals_of(call.frame)
        call.number, call.reached_at = frame.f_lineno, self._clock
        call.line = self.lines[frame.f_code.co_filename, call.number]
        call.identities = {name: id(value) for name, value in variables.items()}
        for name in _names_read(frame.f_code).get(call.number, ()):
            if name in variables:
                call.inputs[name] = variables[name]
                call.undecoded += [variables[name]] * is_undecoded(variables[name])
        call.files = _open_files() if call.line.makes_handles else None

    def _leave_line(self, call: _Running, result: Any) -> None:
        if not (line := call.line):
            return
        self._count_reads(call)
        code, variables = call.frame.f_code, locals_of(call.frame)
        outputs = [y for x, y in variables.items() if call.identities.get(x) != id(y)]
        outputs += [] if result is None else [result]
        site = self._site(code.co_filename, call.number, "", None) if outputs else None
        is_costly = self._clock - call.reached_at >= COSTLY_SECONDS
        if is_costly or not line.made_values:
            inputs = Contents(list(call.inputs.values()), opens_objects=False)
            line.takes_arrays |= bool(inputs.arrays)
            self._note_made(call, "variables", outputs)
            self._note_made(call, "images", [x for x in call.undecoded if not is_undecoded(x)])
            line.made_bytes += max(each["bytes"] for each in call.made.values())
            line.made_values += max(1, *(each["values"] for each in call.made.values()))
            line.numbers += max(inputs.numbers, *(x["numbers"] for x in call.made.values()))
        if site and is_costly and variables and not code.co_name.startswith("<"):
            opened = _open_files() - call.files if call.files is not None else set()
            site.observe(call.inputs, outputs, min(opened, default=None))
            line.makes_handles = fingerprint(outputs) is None
        call.undecoded, call.inputs = [], {} if outputs else call.inputs
        call.made.clear()

    def _note_made(self, own: _Running, maker: object, item: Any) -> None:
        if is_undecoded(item):
            own.undecoded.append(item)
        contents = Contents(item)
        own.made[maker].update({x: vars(contents)[x] for x in ("bytes", "values", "numbers")})
        if own.line and math.prod(contents.shape) > math.prod(own.line.shape):
            own.line.shape = contents.shape

    def _count_reads(self, call: _Running | None) -> None:
        if self._clock - self._read_at >= COSTLY_SECONDS:
            before, self._bytes_read, self._read_at = self._bytes_read, _bytes_read(), self._clock
            if call and call.line:
                call.line.read_bytes += max(0, self._bytes_read - before - _OWN_BYTES)

    def _site(self, file: str, line: int, function: str, code: CodeType | None) -> Site:
        if not (site := self.sites.get((file, line, function))):
            site = self.sites[file, line, function] = Site(code)
        site.runs += 1
        return site


@lru_cache(maxsize=1000)
def _names_read(code: CodeType) -> dict[int, set[str]]:
    """Returns the local variables that each of its lines reads."""
    starts, line = dict(dis.findlinestarts(code)), 0
    found: dict[int, set[str]] = defaultdict(set)
    for each in dis.get_instructions(code):
        line = starts.get(each.offset) or line
        if any(name in each.opname for name in ("LOAD_FAST", "LOAD_DEREF", "LOAD_CLOSURE")):
            found[line].update(each.argval if type(each.argval) is tuple else [each.argval])
    return found


def _path_among(arguments: list[Any]) -> str | None:
    """Returns the first argument, or that after `self`, if it names a file or a folder."""
    given = [x for each in arguments[:2] for x in (each[:1] if type(each) is tuple else [each])]
    paths = (os.fsdecode(x) for x in given if is_path(x) and type(x) is not bytes)
    return next((abspath(path) for path in paths if len(path) < 4096 and _exists(path)), None)


def _exists(path: str) -> bool:
    try:
        return bool(stat(path))
    except (OSError, ValueError) as error:
        raise_unless_ours(error)
        return False


def _open_files() -> set[str]:
    found = set()
    for descriptor in listdir("/proc/self/fd"):
        try:
            found.add(readlink(f"/proc/self/fd/{descriptor}"))
        except FileNotFoundError as error:  # that of the listing itself is gone
            raise_unless_ours(error)
    return {path for path in found if path.startswith("/")}


def _bytes_read() -> int:
    """Counts what the whole process has read, since a library may read in another thread."""
    try:
        with open_file("/proc/self/io", "rb", buffering=0) as file:
            return int(file.read(_OWN_BYTES).split()[1])
    except OSError as error:
        raise_unless_ours(error)
        return 0
