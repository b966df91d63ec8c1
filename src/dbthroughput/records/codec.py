"""A codec knows what is in one kind of value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dbthroughput.notice import Notice
from dbthroughput.records.sample import Sample, Size


class Codec(ABC):
    """It has no state, so any thread may use it. It never runs code from a value.

    It raises WrongKind for a value of another kind, and Undecodable for a faulty one of its own.
    It checks declared sizes against the data before it allocates.
    """

    title: str
    """What messages call its values."""
    has_signature = True
    """Whether `could_be` is near proof. Such codecs are asked first."""

    @abstractmethod
    def could_be(self, value: bytes) -> bool:
        """Judges by the first bytes alone."""

    @abstractmethod
    def decode(self, value: bytes, size: Size | None) -> Sample:
        """Brings the first array to `size`, if given. The arrays may be views of `value`."""

    @abstractmethod
    def describe(self, value: bytes) -> tuple[str, str]:
        """Returns the value's kind and shapes for `inspect`, as cheaply as it can."""

    def decode_batch(self, values: Sequence[bytes]) -> Sample | None:
        """Returns new stacked arrays, if it has a faster way than one value at a time."""
        return None

    def caution(self, value: bytes) -> Notice | None:
        """Returns what a consumer should know about the arrays of such a value."""
        return None
