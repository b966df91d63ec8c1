"""Whether a run reached the floors that it was given."""

import math
from dataclasses import replace

from dbthroughput.analysis.warnings import why_unrepresentative
from dbthroughput.measure.result import Gate, Result, Summary
from dbthroughput.units import format_rate, spell_share


def with_gate(result: Result, min_rate: float | None, min_utilisation: float | None) -> Result:
    gate = Gate(min_rate=min_rate, min_utilisation=min_utilisation, passed=False)
    if not result.complete:
        return replace(result, gate=gate)
    if doubt := result.why_inconclusive or why_unrepresentative(result):
        return replace(result, gate=gate, verdict="inconclusive", why_inconclusive=doubt)
    passed = not gate_failures(gate, result.summary)
    return replace(result, gate=replace(gate, passed=passed), verdict="pass" if passed else "fail")


def gate_failures(gate: Gate, total: Summary) -> list[str]:
    failures = []
    if gate.min_rate is not None and total.items_per_second < gate.min_rate:
        rate = format_rate(total.items_per_second)
        failures.append(f"{rate} items/s is below --min-rate {gate.min_rate:,.15g}")
    if gate.min_utilisation is None:
        return failures
    if total.utilisation is None:
        failures.append("the utilisation is unknown after a single step; run for longer")
    elif total.utilisation < gate.min_utilisation:
        # Rounded down, so that it never reads as the floor itself.
        shown, floor = math.floor(total.utilisation * 1000) / 10, spell_share(gate.min_utilisation)
        failures.append(f"a utilisation of {shown}% is below --min-utilisation {floor}")
    return failures
