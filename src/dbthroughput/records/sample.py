"""What decoding gives, and what it raises."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Size = tuple[int, int]  # height and width
# The first tensor's layout, and all the tensors. In a batch, each has one more axis in front.
Sample = tuple[str, list[Array]]


class Undecodable(Exception):
    """Says what is wrong with a value; whoever catches it adds the key."""


class WrongKind(Undecodable):
    """The value is not of the kind that this codec reads."""
