"""A codec knows what is in one kind of value."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from dbthroughput.notice import Notice
from dbthroughput.records.fields import Field
from dbthroughput.records.sample import Sample, Size


class Description(NamedTuple):
    kind: str
    shape: str | None = None  # of its tensors, where it holds nothing else
    fields: Sequence[Field] = ()


class Codec(ABC):
    """It has no state, so any thread may use it. It never runs code from a value.

    It raises WrongKind for a value of another kind, and Undecodable for a faulty one of its own.
    It checks declared sizes against the data before it allocates.
    """

    title: str
    """What messages call its values."""
    first_bytes: bytes
    """Each of its values starts with one of these."""
    has_signature = True
    """Whether `could_be` is near proof. Such codecs are asked first."""

    def could_be(self, value: bytes) -> bool:
        """Judges by the start alone. The value has one of `first_bytes`."""
        return True

    @abstractmethod
    def decode(self, value: bytes, size: Size | None) -> Sample:
        """Brings the first image or array to `size`, if given. Arrays may be views of `value`."""

    @abstractmethod
    def describe(self, value: bytes) -> Description:
        """Answers for `inspect`, as cheaply as it can."""

    def load(self, value: bytes) -> object:
        """Returns what the next step of a chain gets."""
        return self.decode(value, None).content

    def decode_batch(self, values: Sequence[bytes]) -> Sample | None:
        """Returns new stacked arrays, if it has a faster way than one value at a time."""
        return None

    def caution(self, value: bytes, has_consumer: bool) -> Notice | None:
        """Returns what a user should know about how such a value is decoded."""
        return None
