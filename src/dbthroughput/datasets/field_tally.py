"""Counts the fields of samples, and the range of their shapes."""

from collections.abc import Iterable
from dataclasses import dataclass

from dbthroughput.datasets.inspection import FieldFacts
from dbthroughput.records.fields import Field

_MOST_FIELDS = 1000


@dataclass
class _Range:
    smallest: tuple[int, ...]
    largest: tuple[int, ...]
    count: int = 0


class FieldTally:
    def __init__(self) -> None:
        self._ranges: dict[tuple[str, str, str, int], _Range] = {}

    def add(self, kind: str, fields: Iterable[Field]) -> None:
        for name, type_name, shape in fields:
            if (own := self._ranges.get(key := (kind, name, type_name, len(shape)))) is None:
                if len(self._ranges) == _MOST_FIELDS:
                    continue
                own = self._ranges[key] = _Range(shape, shape)
            own.count += 1
            if not (shape == own.smallest == own.largest):
                own.smallest = tuple(map(min, own.smallest, shape))
                own.largest = tuple(map(max, own.largest, shape))

    def facts(self) -> tuple[FieldFacts, ...]:
        return tuple(
            FieldFacts(kind, name, type_name, _shape(own), own.count)
            for (kind, name, type_name, _), own in self._ranges.items()
        )


def _shape(own: _Range) -> str:
    sides = zip(own.smallest, own.largest, strict=True)
    return "x".join(str(low) if low == high else f"({low}-{high})" for low, high in sides)
