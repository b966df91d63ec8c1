"""Seeded synthetic records."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from dbthroughput.backends.cursor import Record
from dbthroughput.errors import UsageError

MAX_KEY_BYTES = 64 << 10
MAX_VALUE_BYTES = 128 << 20


@dataclass(frozen=True, kw_only=True)
class Recipe:
    records: int
    value_size: tuple[int, int]  # the smallest and the largest
    key_size: tuple[int, int] = (16, 16)
    seed: int = 0
    compressibility: float = 0.0  # the share of each value that repeats its start

    def __post_init__(self) -> None:
        if self.records < 1:
            raise UsageError("--records must be at least 1")
        if self.key_size[0] < 1 or self.key_size[1] > MAX_KEY_BYTES:
            raise UsageError("--key-size must be between 1 and 64KiB")
        if self.value_size[1] > MAX_VALUE_BYTES:
            raise UsageError("--value-size must be at most 128MiB")
        if self.records > 256 ** self.key_size[0]:
            raise UsageError(f"--key-size is too small for {self.records:,} different keys")

    @property
    def incompressible_bytes(self) -> float:
        """About the least that any database could store it in."""
        return self.records * sum(self.value_size) / 2 * (1 - self.compressibility)


def synthetic_records(recipe: Recipe) -> Iterator[Record]:
    """Distinct keys in ascending order. The same recipe always gives the same records."""
    source = random.Random(recipe.seed)
    width = recipe.key_size[0]
    key_size, value_size = _sizes(source, *recipe.key_size), _sizes(source, *recipe.value_size)
    decimal = len(str(recipe.records - 1)) <= width
    for index in range(recipe.records):
        number = b"%0*d" % (width, index) if decimal else index.to_bytes(width)
        size = value_size()
        start = source.randbytes(max(1, round(size * (1 - recipe.compressibility))))
        yield number.ljust(key_size(), b"_"), (start * -(-size // len(start)))[:size]


def _sizes(source: random.Random, smallest: int, largest: int) -> Callable[[], int]:
    if smallest == largest:
        return lambda: smallest
    return lambda: source.randint(smallest, largest)
