"""The input of github-action-benchmark, for its tool `customBiggerIsBetter`."""

import json
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.document import Document
from dbthroughput.masking import printable
from dbthroughput.measure.result import Result
from dbthroughput.report.rows import results_in, series_name
from dbthroughput.units import distinct, format_rate


def render(documents: Sequence[Document]) -> str:
    entries = [entry for document in documents for entry in _entries(document)]
    names = distinct(printable(entry["name"]) for entry in entries)
    named = [entry | {"name": name} for entry, name in zip(entries, names, strict=True)]
    return json.dumps(named, indent=2) + "\n"


def _entries(document: Document) -> Iterator[dict[str, Any]]:
    for result, judgement in results_in(document):
        if result:
            notes = [notice.code for notice in result.warnings]
            notes += [] if result.complete else ["incomplete"]
            yield {
                "name": series_name(result, judgement),
                "unit": "items/s",
                "value": result.summary.items_per_second,
                "range": f"± {format_rate(_deviation(result))}",
                "extra": "\n".join(map(printable, [result.command, *notes])),
            }
    if isinstance(document, Comparison):
        low, high = document.low, document.high
        yield {
            "name": f"candidate / baseline: {document.candidate.workload.name()}",
            "unit": "ratio",
            "value": document.ratio,
            "range": f"{low:.3f} to {high:.3f}" if low and high else "",
            "extra": f"{printable(document.command)}\n{document.verdict}",
        }


def _deviation(result: Result) -> float:
    """It is between runs, or between the intervals of a single run."""
    if len(result.runs) > 1:
        return statistics.stdev(result.rates)
    return (result.summary.spread or 0) * result.summary.items_per_second
