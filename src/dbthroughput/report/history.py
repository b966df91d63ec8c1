"""Names results by their label, commit and date, for reports of several."""

from collections.abc import Sequence

from dbthroughput.analysis.names import distinct
from dbthroughput.measure.result import Result

_SHORT_COMMIT = 10


def commit_of(result: Result) -> str | None:
    return result.commit and result.commit[:_SHORT_COMMIT] + (
        " (modified)" if result.commit_modified else ""
    )


def date_of(result: Result) -> str | None:
    return result.created and result.created.replace("T", " ").replace("Z", " UTC")


def names_of(results: Sequence[Result]) -> list[str]:
    """A commit names a result only if no other has it too."""
    commits = list(map(commit_of, results))
    return distinct(
        result.workload.label
        or result.workload.rev
        or (commits.count(commit) == 1 and commit)
        or date_of(result)
        or result.database.path
        for result, commit in zip(results, commits, strict=True)
    )
