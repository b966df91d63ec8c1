"""Warnings about a number that may mislead, judged from the result alone."""

from collections.abc import Callable
from dataclasses import replace

from dbthroughput.measure.result import Result
from dbthroughput.notice import Notice


def _profiled(result: Result) -> str | None:
    if result.workload.profile is None:
        return None
    return f"{result.workload.profiler} slowed this run. For a true rate, leave the profile out."


def _checksummed(result: Result) -> str | None:
    if not result.workload.checksum:
        return None
    return "Computing the CRC-32 slowed this run. For a true rate, leave --checksum out."


_CHECKS: dict[str, Callable[[Result], str | None]] = {
    "profiled": _profiled,
    "checksum": _checksummed,
}


def with_warnings(result: Result) -> Result:
    found = [Notice(code, message) for code, check in _CHECKS.items() if (message := check(result))]
    return replace(result, warnings=(*result.warnings, *found))
