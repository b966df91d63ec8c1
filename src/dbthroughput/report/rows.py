"""Each result in a document as one flat row, for the formats that programs read."""

from collections.abc import Iterator, Sequence
from typing import Any, get_type_hints

from dbthroughput.analysis.comparison import Comparison
from dbthroughput.analysis.explain.explanation import Explanation
from dbthroughput.analysis.ranking import Sweep
from dbthroughput.document import Document, members_of
from dbthroughput.masking import printable
from dbthroughput.measure.result import DatabaseFacts, Latency, Result, Stages, Summary
from dbthroughput.measure.workload import OPTIONS, Workload

Row = dict[str, Any]


def _types_in(owner: type, prefix: str = "") -> dict[str, type]:
    """Whatever is no number becomes text."""
    numbers = {hint: kind for kind in (bool, int, float) for hint in (kind, kind | None)}
    return {prefix + name: numbers.get(hint, str) for name, hint in get_type_hints(owner).items()}


_JUDGEMENT: dict[str, type] = {
    **dict.fromkeys(["side", "method", "verdict"], str),
    **dict.fromkeys(["ratio", "low", "high"], float),
    "rank": int,
}
FIELD_TYPES: dict[str, type] = {
    **dict.fromkeys(["name", "path", "type", "engine"], str),
    **dict.fromkeys(["items_per_second", "bytes_per_second"], float),
    **_JUDGEMENT,
    **{name: kind for name, kind in _types_in(Summary).items() if kind is not str},
    **_types_in(Stages, "stage_"),
    **_types_in(Latency, "latency_"),
    **_types_in(DatabaseFacts),
    **_types_in(Workload),
    **dict.fromkeys(["created", "commit"], str),
    "load_average": float,
    "complete": bool,
    **dict.fromkeys(["kind", "warnings", "error", "command"], str),
}


def results_in(document: Document) -> Iterator[tuple[Result | None, Row]]:
    """Each with what the document says of it. A sweep's failed case has no result."""
    match document:
        case Result():
            gate = document.gate
            yield (
                document,
                {"verdict": document.verdict or (gate and ("pass" if gate.passed else "fail"))},
            )
        case Comparison():
            judged = {name: getattr(document, name, None) for name in _JUDGEMENT}
            yield document.baseline, {"side": "baseline"}
            yield document.candidate, judged | {"side": "candidate"}
        case Explanation():
            yield document.result, {"verdict": document.bottleneck}
        case Sweep():
            places = {
                place.case: {"rank": rank, "ratio": place.ratio}
                for rank, place in enumerate(document.ranking, 1)
            }
            for index, case in enumerate(document.cases):
                failure = {"name": case.name, "command": case.command, "error": case.error}
                yield case.result, places.get(index, failure)


def series_name(result: Result, judgement: Row) -> str:
    """Returns the name under which a service follows it from run to run."""
    return (f"{judgement['side']}: " if "side" in judgement else "") + result.workload.name()


def rows_of(documents: Sequence[Document]) -> Iterator[Row]:
    """Each row has all of `FIELD_TYPES`, as numbers, printable text, booleans or None."""
    for document in documents:
        for result, judgement in results_in(document):
            row = {"kind": document.kind, **(_measured(result) if result else {}), **judgement}
            cells = ((name, row.get(name)) for name in FIELD_TYPES)
            yield {name: printable(cell) if isinstance(cell, str) else cell for name, cell in cells}


def _measured(result: Result) -> Row:
    workload, total = result.workload, result.summary
    options = {
        name: value
        if isinstance(value := getattr(workload, name), int | float | str | None)
        else " ".join(option.kind.spell(value))
        for name, option in OPTIONS.items()
    }
    return {
        **members_of(total),
        **{f"latency_{name}": time for name, time in members_of(total.latency or {}).items()},
        **{f"stage_{name}": time for name, time in members_of(total.stages or {}).items()},
        **options,
        **members_of(result.database),
        "missing": "; ".join(result.database.missing),
        "name": workload.name(),
        **{name: getattr(result, name) for name in ("created", "commit", "load_average")},
        "complete": result.complete,
        "warnings": " ".join(notice.code for notice in result.warnings),
        "command": result.command,
    }
