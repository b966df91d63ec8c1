"""The base of the codecs whose values are nested containers."""

from abc import abstractmethod
from typing import Any

from dbthroughput.records.codec import Codec, Description
from dbthroughput.records.contents import Opener, sample_of
from dbthroughput.records.fields import fields_of, header_of
from dbthroughput.records.sample import Sample, Size


class Serialisation(Codec):
    spells_out_arrays = True
    """Whether it lacks arrays, so that writers store them as dictionaries."""

    @abstractmethod
    def parse(self, value: bytes) -> Any: ...

    def load(self, value: bytes) -> object:
        """Images stay encoded, so that a user's function can open them in its own way."""
        return Opener(None, self.spells_out_arrays).open(self.parse(value))

    def decode(self, value: bytes, size: Size | None) -> Sample:
        return sample_of(self.parse(value), size, self.spells_out_arrays)

    def describe(self, value: bytes) -> Description:
        return self._description_of(self.parse(value))

    def _description_of(self, content: object) -> Description:
        opened = Opener(header_of, self.spells_out_arrays).open(content)
        return Description(self.title, fields=list(fields_of(opened)))
