"""What differs between two results, other than their rates."""

from dataclasses import dataclass

from dbthroughput.measure.result import Result
from dbthroughput.measure.workload import INCIDENTAL, OPTIONS, flag_of
from dbthroughput.units import format_bytes


@dataclass(frozen=True)
class Difference:
    part: str  # workload, database, code or machine
    name: str
    baseline: str
    candidate: str


def differences(baseline: Result, candidate: Result) -> list[Difference]:
    old, new = _facts(baseline), _facts(candidate)
    return [
        Difference(*key, old.get(key, "none"), new.get(key, "none"))
        for key in old | new
        if old.get(key) != new.get(key)
    ]


def _facts(result: Result) -> dict[tuple[str, str], str]:
    facts = {}
    for name, option in OPTIONS.items():
        value = getattr(result.workload, name)
        if name in INCIDENTAL or value is None:
            continue
        spelt = option.kind.spell(value) if option.kind.metavar else ["on" if value else "off"]
        if spelt:
            facts["workload", flag_of(name)] = " ".join(sorted(spelt))
    if result.workload.mpi:
        facts["workload", "readers"] = str(len(result.runs[0].readers))
    if result.database.size_bytes is not None:
        facts["database", "size"] = format_bytes(result.database.size_bytes)
    if result.database.records is not None:
        facts["database", "records"] = f"{result.database.records:,}"
    if result.commit:
        facts["code", "commit"] = result.commit[:10] + (
            " (modified)" if result.commit_modified else ""
        )
    machine = dict(result.machine)
    if isinstance(memory := machine.pop("memory_bytes", None), int):
        machine["memory"] = format_bytes(memory)
    versions = machine.pop("versions", None)
    for name, value in (machine | (versions if isinstance(versions, dict) else {})).items():
        facts["machine", name] = str(value)
    return facts
