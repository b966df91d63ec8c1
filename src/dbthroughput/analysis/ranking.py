"""A sweep's result: its cases, and their order by rate."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from msgspec import Struct

from dbthroughput.analysis import estimates
from dbthroughput.document import SOME, Document, Positive
from dbthroughput.measure.result import Result


class Case(Struct, frozen=True, kw_only=True):
    """One workload of a sweep, with its result or its error.

    In the file, a case that ran is its result, with a name.
    """

    name: str
    command: str
    result: Result | None = None
    error: str | None = None


class Skipped(Struct, frozen=True, kw_only=True):
    name: str
    command: str
    reason: str


class Place(Struct, frozen=True, kw_only=True):
    case: int  # its index
    ratio: Positive  # to the fastest
    within_noise_of: int | None  # the best rank above that it cannot be told from, counted from 1


class Sweep(Document, frozen=True, kw_only=True):
    """What `sweep` writes."""

    kind: str = "sweep"
    fastest: str | None  # that case's name, unless the sweep is inconclusive
    ranking: tuple[Place, ...]  # the fastest comes first
    cases: Annotated[tuple[Case, ...], SOME]  # in the order given
    skipped: tuple[Skipped, ...]
    complete: bool
    why_inconclusive: str | None = None

    def __post_init__(self) -> None:
        measured = [index for index, case in enumerate(self.cases) if case.result]
        if sorted(place.case for place in self.ranking) != measured:
            raise ValueError("its ranking does not match its cases")

    def ranked(self) -> Iterator[tuple[Place, str, Result]]:
        for place in self.ranking:
            case = self.cases[place.case]
            assert case.result
            yield place, case.name, case.result

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        content["cases"] = [
            {"name": case["name"], **result} if (result := case.pop("result")) else case
            for case in content["cases"]
        ]
        return content

    @classmethod
    def fields_from(cls, content: dict[str, Any]) -> dict[str, Any]:
        if not isinstance(cases := content.get("cases"), list):
            return content
        nested = [
            {**case, "result": case} if isinstance(case, dict) and not case.get("error") else case
            for case in cases
        ]
        return content | {"cases": nested}


def rank(cases: Sequence[Case]) -> tuple[Place, ...]:
    results = [(index, case.result) for index, case in enumerate(cases) if case.result]
    results.sort(key=lambda entry: -entry[1].summary.items_per_second)
    places = []
    for position, (index, result) in enumerate(results):
        above = enumerate((faster for _, faster in results[:position]), 1)
        ties = (number for number, faster in above if not _clearly_slower(result, faster))
        ratio = result.summary.items_per_second / results[0][1].summary.items_per_second
        places.append(Place(case=index, ratio=ratio, within_noise_of=next(ties, None)))
    return tuple(places)


def _clearly_slower(result: Result, other: Result) -> bool:
    high = estimates.of_results(other, result, are_paired=False).high
    return high is not None and high < 1
