"""Each warning, on made-up results, so that no test depends on timing."""

import pytest
from msgspec.structs import replace

from dbthroughput.analysis.verdicts import judged
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.result import (
    DatabaseFacts,
    Host,
    Interval,
    Latency,
    Result,
    Run,
    Summary,
    spread,
    steps,
)

GB = 10**9


def warnings(
    rates=(1000,) * 10,
    seconds=1.0,
    readers=1,
    records=None,
    size=GB,
    options=(),
    cpu_limit=None,
    **summary,
):
    """By default, of a steady run that read a whole database from storage."""
    intervals = tuple(
        Interval(index=i, start=i * seconds, seconds=seconds, cpu_seconds=0, items=items, bytes=0)
        for i, items in enumerate(rates)
    )
    total = Summary(
        **dict.fromkeys(Summary.__annotations__)
        | {"items": sum(rates), "bytes": GB, "disk_bytes": GB, "wraps": 1, "major_faults": 0}
        | {"spread": spread(steps(intervals)), "cached_fraction": 0, "untimed_disk_bytes": 0}
        | summary
    )
    host = Host(**dict.fromkeys(Host.__annotations__) | {"readers": readers, "cpu_count": 2})
    result = Result(
        command="",
        database=DatabaseFacts(path="db", type="lmdb", size_bytes=size, records=records),
        workload=make_workload("db", dict(options)),
        machine={"file_system": "ext4", "cpu_limit": cpu_limit},
        runs=(Run(phases={}, intervals=intervals, readers=(), hosts=(host,), summary=total),),
        summary=total,
        warnings=(),
        complete=True,
    )
    return {notice.code: notice.message for notice in judged(result).warnings}


def held(share):
    return {"held_fraction": share, "held_bytes": share * GB}


COLD = {"cache": "cold"}
LISTED = {"selected_records": 5, "untimed_disk_bytes": GB}
UNCOUNTED = {"disk_bytes": None, "untimed_disk_bytes": None}
QUICK = Latency(p50=5e-8, p90=1, p99=1, p999=1, max=1)


@pytest.mark.parametrize(
    ("code", "words", "facts"),
    [
        ("fits-in-cache", "--cache cold", {"disk_bytes": 0}),
        ("fits-in-cache", "Under 1%", {"disk_bytes": GB // 200}),
        ("fits-in-cache", "was cached", {**UNCOUNTED, "cached_fraction": 1}),
        ("cold-unconfirmed", "may not", {"options": COLD, **UNCOUNTED, "cached_fraction": None}),
        ("warm-failed", "Only 40%", {"options": {"cache": "warm"}, "cached_fraction": 0.4}),
        ("oversubscribed", "allows 0.5 CPUs", {"cpu_limit": 0.5}),
        ("cold-failed", "40% stayed", {"options": COLD, "cached_fraction": 0.4}),
        (
            "cold-failed",
            "Nothing came",
            {"options": COLD, "cached_fraction": None, "disk_bytes": 0},
        ),
        ("warmed-by-listing", "1 GB", LISTED),
        ("warmed-by-listing", "Opening", {"untimed_disk_bytes": GB}),
        ("partial-coverage", "2%", {"wraps": 0, "size": 50 * GB}),
        ("partial-coverage", "0.1%", {"wraps": 0, "records": 10**7}),
        ("rate-dropped", "After 4 s and 4,000 items", {"rates": [1000] * 4 + [300] * 6}),
        ("unsteady", "--warmup", {"rates": [1000, 400] * 5}),
        (
            "unsteady",
            "longer intervals",
            {"rates": [400] * 4 + [1000] * 6, "options": {"warmup": 1}},
        ),
        (
            "read-amplification",
            "--readahead off",
            {"disk_bytes": 26 * GB, "options": {"readahead": "on"}},
        ),
        (
            "read-amplification",
            "--order blocks",
            {"disk_bytes": 9 * GB, "options": {"order": "zipf"}},
        ),
        (
            "read-amplification",
            "judge by whole --passes",
            {"disk_bytes": 26 * GB, "wraps": 0, "options": {"readahead": "on", **COLD}},
        ),
        ("cache-not-held", "900 MB (90%), and not 10%", {"options": {"cache": "10%"}, **held(0.9)}),
        ("cache-not-held", "Memory is short", {"options": {"cache": "500MB"}, **held(0.1)}),
        (
            "early-in-pass",
            "1.7 times",
            {"options": {"cache": "50%", "order": "shuffle"}, "wraps": 0, **held(0.5)},
        ),
        ("oversubscribed", "3 readers shared 2 CPUs", {"readers": 3}),
        ("short-intervals", "20 us", {"seconds": 2e-5, "rates": [1000] * 4 + [100] * 6}),
        ("latency-overhead", "--latency", {"latency": QUICK}),
    ],
)
def test_one_cause_gives_one_warning(code, words, facts):
    found = warnings(**facts)
    assert list(found) == [code]
    assert words in found[code]


@pytest.mark.parametrize(
    "facts",
    [
        {},
        {"options": COLD},
        {"options": COLD, **LISTED},
        {"options": {"cache": "warm"}, "cached_fraction": 1, **LISTED},
        UNCOUNTED,
        {"options": COLD, **UNCOUNTED},
        {**UNCOUNTED, "cached_fraction": None},
        {"selected_records": 5, "untimed_disk_bytes": 100_000},
        {"disk_bytes": 0, "major_faults": 100_000},
        {"disk_bytes": 2 * GB},
        {"bytes": 1000, "disk_bytes": 100_000},
        {"wraps": 0, "size": 2 * GB},
        {"wraps": 0, "size": 10**6, "records": 10**7},
        {"rates": [1000, 900, 1100, 950, 850, 1000]},
        {"rates": [1000] * 9 + [500]},
        {"rates": [1000] * 5 + [500] + [1000] * 4},
        {"readers": 2},
        {"options": {"cache": "50%", "order": "shuffle"}, **held(0.52)},
        {"options": {"cache": "4GB"}, **held(1)},
        {"readers": 2, "cpu_limit": 2.5},
        {"latency": replace(QUICK, p50=1e-4)},
    ],
    ids=str,
)
def test_quiet_when_nothing_misleads(facts):
    assert warnings(**facts) == {}
