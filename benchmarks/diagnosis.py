"""Plants each cause of slowness, and counts how often `explain` names it."""

import json
import shlex
import time
from collections import Counter
from pathlib import Path

from harness import DBTHROUGHPUT, HERE, SMALL, Shape, database, generated, output_of, print_table

TRIES = 5
BUDGET_SECONDS = 60


def explain() -> None:
    large, small = database("lmdb", Shape(3_000, 110_000)), database("lmdb", SMALL)
    packed = generated("packed.leveldb", "--records 200k --value-size 1kB --compressibility 50%")
    jpegs = generated("jpegs.lmdb", "--records 2k --tensor u8:hwc:224x224x3 --encoding jpeg")
    planted = [
        ("storage", large, "--cache cold --order shuffle --readahead off"),
        ("engine", packed, "--cache warm --engine native"),
        ("binding", small, "--cache warm --engine python"),
        ("decode", jpegs, "--cache warm --decode image"),
        ("consumer", small, f"--cache warm --consumer {shlex.quote(str(HERE))}/sleeper.py:sleep"),
    ]
    print_table(
        ["planted", "named", "its least share", "longest, share of budget", "advice (tries)"],
        (_tries(*case) for case in planted),
    )


def _tries(cause: str, path: Path, flags: str) -> list[object]:
    named, shares, seconds, advice = 0, [], [], Counter[str]()
    for _ in range(TRIES):
        start = time.perf_counter()
        budget = ["--budget", BUDGET_SECONDS, "--format", "json"]
        found = json.loads(output_of(DBTHROUGHPUT, "explain", path, *shlex.split(flags), *budget))
        seconds.append(time.perf_counter() - start)
        named += found["bottleneck"] == cause
        shares.append(found["stages"][cause] / found["seconds_per_item"])
        advice.update(each["change"] for each in found["advice"])
    return [
        cause,
        f"{named} of {TRIES}",
        f"{min(shares):.0%}",
        f"{max(seconds) / BUDGET_SECONDS:.0%}",
        ", ".join(f"`{change}` ({tries})" for change, tries in advice.most_common()) or "none",
    ]
