"""Many parts against one, and what each further part costs."""

import json
import resource
import subprocess
import time
from functools import partial
from pathlib import Path

from harness import (
    DBTHROUGHPUT,
    RATIO_TITLES,
    SMALL,
    TIMED_SECONDS,
    WARMUP_SECONDS,
    checked_rate,
    compare,
    database,
    generated,
    on_one_cpu,
    print_table,
)
from memory_probe import peak_mb

import dbthroughput

RECORDS_IN_A_PART = 500


def _in_parts(records: int, parts: int) -> Path:
    flags = f"--records {records} --value-size {SMALL.value_size} --parts {parts}"
    return generated(f"{records}-in-{parts}.lmdb", flags)


@on_one_cpu()
def reading() -> None:
    def rate(path: Path, order: str) -> float:
        timing = {"cache": "warm", "warmup": WARMUP_SECONDS, "duration": TIMED_SECONDS}
        total = dbthroughput.run(path, engine="native", order=order, **timing).summary
        return checked_rate(SMALL, total.items, total.bytes, total.seconds)

    paths = _in_parts(SMALL.records, 100), database("lmdb", SMALL)
    for path in paths:  # so that both come into the cache in one way
        dbthroughput.run(path, cache="cold", passes=1)
    print_table(
        ["order", "100 parts, items/s", "one, items/s", *RATIO_TITLES],
        (
            [order, *compare(*(partial(rate, path, order) for path in paths)).cells(",.0f")]
            for order in ("sequential", "shuffle")
        ),
    )


def growth() -> None:
    paths = [_in_parts(parts * RECORDS_IN_A_PART, parts) for parts in (2000, 200)]
    flags = ["--order", "shuffle", "--workers", "2"]

    def seconds_to_start(path: Path) -> float:
        start = time.perf_counter()
        command = [DBTHROUGHPUT, "run", path, *flags, "--interval", "20ms", "--repeat", "1"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
            if not run.stdout.readline():
                raise SystemExit("the run failed")
            seconds = time.perf_counter() - start
            run.communicate()
        return seconds

    figures = {
        "seconds to the first interval": seconds_to_start,
        "memory, MB": lambda path: peak_mb("run", path, *flags, "--duration", "1s"),
    }
    print_table(
        ["figure", "2,000 parts", "200 parts", *RATIO_TITLES],
        (
            [name, *compare(*(partial(figure, path) for path in paths), pairs=5).cells(",.2f")]
            for name, figure in figures.items()
        ),
    )

    def under(limit: int) -> list[object]:
        done = subprocess.run(
            [DBTHROUGHPUT, "run", paths[0], *flags, "--format", "json"],
            preexec_fn=partial(resource.setrlimit, resource.RLIMIT_NOFILE, (limit, limit)),
            capture_output=True,
            check=True,
        )
        result = json.loads(done.stdout)
        warned = any(each["code"] == "reopened-parts" for each in result["warnings"])
        return [limit, f"{result['summary']['items_per_second']:,.0f}", "yes" if warned else "no"]

    print_table(["`ulimit -n`", "items/s", "`reopened-parts`"], map(under, (8192, 1024)))
