"""Bencher Metric Format, the input of `bencher run --adapter json`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.document import Document
from dbthroughput.masking import printable
from dbthroughput.measure.result import Result
from dbthroughput.report.rows import results_in, series_name
from dbthroughput.units import distinct

_LONGEST_NAME = 1000  # Bencher takes 1,024 bytes


def render(documents: Sequence[Document]) -> str:
    entries = [entry for document in documents for entry in _entries(document)]
    names = distinct(
        printable(name).encode()[:_LONGEST_NAME].decode(errors="ignore") for name, _ in entries
    )
    return json.dumps(dict(zip(names, (each for _, each in entries), strict=True)), indent=2) + "\n"


def _entries(document: Document) -> Iterator[tuple[str, dict[str, Any]]]:
    for result, judgement in results_in(document):
        if result:
            yield series_name(result, judgement), _measures(result)
    if isinstance(document, Comparison):
        name = f"candidate / baseline: {document.candidate.workload.name()}"
        yield name, {"ratio": _metric(document.ratio, document.low, document.high)}


def _measures(result: Result) -> dict[str, Any]:
    total, ends = result.summary, (min(result.rates), max(result.rates))
    measures = {"throughput": _metric(total.items_per_second, *(ends if result.runs[1:] else ()))}
    if total.latency:
        measures["latency"] = _metric(total.latency.p50 * 1e9)
    if total.utilisation is not None:
        measures["utilisation"] = _metric(total.utilisation)
    return measures


def _metric(value: float, low: float | None = None, high: float | None = None) -> dict[str, float]:
    return {"value": value} | ({"lower_value": low, "upper_value": high} if low and high else {})
