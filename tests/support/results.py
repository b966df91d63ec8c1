"""Results with chosen rates, made of a saved one, for tests that must not depend on timing."""

import json
from pathlib import Path

from msgspec.structs import replace

from dbthroughput.analysis.saved import load_documents
from dbthroughput.measure.options import command_of

SAVED = Path(__file__).parents[1] / "saved"
(MODEL,) = load_documents(SAVED / "schema1-run.json")


def run_at(*rates, **summary):
    """One reader's run, with an interval of 1,000 items at each rate."""
    run = MODEL.runs[0]
    intervals = tuple(
        replace(run.intervals[0], index=index, seconds=1000 / rate, items=1000, bytes=100_000)
        for index, rate in enumerate(rates)
    )
    items, seconds = 1000 * len(rates), sum(each.seconds for each in intervals)
    totals = {"items": items, "bytes": items * 100, "seconds": seconds}
    total = replace(run.summary, items_per_second=items / seconds, **totals | summary)
    return replace(run, intervals=intervals, readers=run.readers[:1], summary=total)


def result_of(runs, **workload):
    """Each of `runs` is a run or a rate."""
    runs = tuple(run_at(each) if isinstance(each, int | float) else each for each in runs)
    flags = {name: workload.pop(name) for name in ("lock", "readahead") if name in workload}
    workload.setdefault("option", {**MODEL.workload.option, **flags})
    workload = MODEL.workload.replace(workers=1, runs=len(runs), **workload)
    items, seconds = (sum(getattr(run.summary, n) for run in runs) for n in ("items", "seconds"))
    return replace(
        MODEL,
        command=command_of(workload),
        database=replace(MODEL.database, path=workload.path),
        workload=workload,
        runs=runs,
        summary=replace(
            runs[0].summary, items=items, seconds=seconds, items_per_second=items / seconds
        ),
        warnings=(),
    )


def save(path, document, **changes):
    path.write_text(json.dumps(document.to_dict() | changes, indent=2))
    return path


def around(rate, count=5):
    return [rate * (1 + (index - count // 2) / 1000) for index in range(count)]
