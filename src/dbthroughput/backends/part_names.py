"""The ways in which a caller of `get_many` may name a part."""

import operator
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from dbthroughput.errors import UsageError
from dbthroughput.units import some_of

PartName = int | str | os.PathLike[str]


class PartNames:
    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths

    def number_of(self, part: PartName | None) -> int:
        if part is None and len(self._paths) > 1:
            raise UsageError(f"the dataset has {len(self._paths):,} parts, so give part=")
        if isinstance(part, str | os.PathLike):
            number = self._numbers.get(Path(part).absolute(), -1)
        else:
            number = operator.index(0 if part is None else part)
        if not 0 <= number < len(self._paths):
            raise UsageError(f"there is no part {part!r}; from 0, they are {some_of(self._paths)}")
        return number

    @cached_property
    def _numbers(self) -> dict[Path, int]:
        return {Path(path).absolute(): number for number, path in enumerate(self._paths)}
