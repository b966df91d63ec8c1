"""Finds the parts that the names of the others show to be missing."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise
from typing import NamedTuple

_MOST_NAMED = 5
_ONE_OF = re.compile(r"(.*?)(\d{1,9})([-_]of[-_](\d{1,9}))(?!\d)(.*)", re.ASCII | re.DOTALL)
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# Spark and partitioned tables have no file for an empty task, and a day may have no data.
_MAY_SKIP_NUMBERS = re.compile(rf"{_UUID}|=|(?<!\d)(19|20)\d\d[-_/]?[01]\d[-_/]?[0-3]\d(?!\d)")
_SMALLEST_STRIDE = 10  # parts may be named by their first record
_SMALLEST_YEAR = 1000


class Holes(NamedTuple):
    parts: int
    names: list[str]  # of the first few


class _Series(NamedTuple):
    start: str
    width: int
    end: str
    gaps: Sequence[range]


def family_of(name: str) -> str:
    """It is the same for the parts that one writer has numbered."""
    return re.sub(rf"(?<==)[^/]*|{_UUID}|[0-9a-f]{{16,}}|\d+", "*", name)


def is_one_of_many(name: str) -> bool:
    return bool(_ONE_OF.fullmatch(name))


def find_holes(names: Iterable[str]) -> Holes:
    """`names` are paths below the dataset's folder."""
    names = list(names)
    plain = (name for name in names if not (is_one_of_many(name) or _MAY_SKIP_NUMBERS.search(name)))
    series = [*_with_a_total(names), *_numbered(plain)]
    missing = (f"{x.start}{number:0{x.width}}{x.end}" for x in series for number in chain(*x.gaps))
    return Holes(sum(len(gap) for x in series for gap in x.gaps), [*islice(missing, _MOST_NAMED)])


def _with_a_total(names: Iterable[str]) -> Iterator[_Series]:
    """Names such as train-00003-of-00008 may count from 0 or 1, and may each end in a hash."""
    groups: dict[tuple[str, int], list[re.Match[str]]] = {}
    for found in filter(None, map(_ONE_OF.fullmatch, names)):
        groups.setdefault((found[1], int(found[4])), []).append(found)
    for (start, total), group in groups.items():
        numbers = sorted({int(each[2]) for each in group})
        if len(numbers) < total:
            first = int(numbers[0] > 0 and numbers[-1] == total)
            gaps = _gaps([first - 1, *numbers, first + total], 1)
            end = group[0][5] if len({each[5] for each in group}) == 1 else "*"
            yield _Series(start, min(len(each[2]) for each in group), group[0][3] + end, gaps)


def _numbered(names: Iterable[str]) -> Iterator[_Series]:
    """The counter is the last number that differs between names of one shape."""
    shapes: dict[tuple[str, ...], list[list[str]]] = {}
    for pieces in (re.split(r"([0-9]{1,9})", name) for name in names):
        shapes.setdefault(tuple(pieces[::2]), []).append(pieces)
    for group in shapes.values():
        varying = [at for at, column in enumerate(zip(*group, strict=True)) if len(set(column)) > 1]
        counters: dict[tuple[str, str], list[str]] = {}
        for at in varying[-1:]:
            for pieces in group:
                around = "".join(pieces[:at]), "".join(pieces[at + 1 :])
                counters.setdefault(around, []).append(pieces[at])
        for (start, end), texts in counters.items():
            yield _Series(start, min(map(len, texts)), end, _gaps_in_counter(texts))


def _gaps_in_counter(texts: Sequence[str]) -> list[range]:
    """Numbers that are not padded may be sizes or years, unless they are small and close."""
    numbers = sorted(set(map(int, texts)))
    stride = math.gcd(*(later - earlier for earlier, later in pairwise(numbers)))
    gaps = _gaps(numbers, stride if stride >= _SMALLEST_STRIDE else 1)
    is_padded = any(text[0] == "0" and text[1:] for text in texts)
    is_close = numbers[0] < _SMALLEST_YEAR and sum(map(len, gaps)) < len(numbers)
    return gaps if is_padded or is_close else []


def _gaps(numbers: Sequence[int], stride: int) -> list[range]:
    gaps = (range(earlier + stride, later, stride) for earlier, later in pairwise(numbers))
    return list(filter(None, gaps))
