"""The sizes and names of the parts that `--parts` makes."""

from itertools import pairwise
from pathlib import Path

_FEWEST_DIGITS = 4


def part_sizes(records: int, parts: int) -> list[int]:
    return [end - start for start, end in pairwise(records * n // parts for n in range(parts + 1))]


def numbered_names(parts: int, ending: str) -> list[str]:
    """A lone part is the destination itself, and has no name."""
    digits = max(_FEWEST_DIGITS, len(str(parts - 1)))
    return [f"part-{number:0{digits}}.{ending}" for number in range(parts)] if parts > 1 else [""]


def place_for(destination: str, name: str) -> Path:
    path = Path(destination, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
