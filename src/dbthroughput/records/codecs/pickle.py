"""Pickles of plain containers and numpy arrays."""

import pickletools
from itertools import islice

from dbthroughput.backends.table import Fields
from dbthroughput.records import safe_pickle
from dbthroughput.records.codec import ValueDescription
from dbthroughput.records.codecs.torch import OLD_TORCH_SAVE
from dbthroughput.records.contents import sample_of
from dbthroughput.records.sample import Sample, Size, Undecodable, WrongKind
from dbthroughput.records.serialisation import Serialisation

_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_STEPS_TO_RECOGNISE = 200


class PickleCodec(Serialisation):
    title, first_bytes, spells_out_arrays = "pickle", b"\x80(c]}", False

    def could_be(self, value: bytes) -> bool:
        if value.startswith(OLD_TORCH_SAVE):
            return False
        # Protocols 0 and 1 have no header.
        return value.startswith(_STARTS) or (value[0] != 0x80 and value.endswith(b"."))

    def decode(self, value: bytes | Fields, size: Size | None) -> Sample:
        assert isinstance(value, bytes)
        return (not size and safe_pickle.plain_sample(value)) or sample_of(self.parse(value), size)

    def parse(self, value: bytes) -> object:
        try:
            return safe_pickle.loads(value)
        except Exception as error:  # damage can raise nearly anything
            if isinstance(error, Undecodable) and (value.startswith(_STARTS) or _is_pickle(value)):
                raise
            if value.startswith(_STARTS):
                raise Undecodable(f"the pickle is damaged ({str(error)[:100]})") from None
            raise WrongKind("it is not a pickle") from None

    def describe(self, value: bytes) -> ValueDescription:
        try:
            return self._description_of(safe_pickle.loads_with_placeholders(value))
        except Exception:
            if _is_pickle(value):
                return ValueDescription(self.title)
            raise WrongKind("it is not a pickle") from None


CODEC = PickleCodec()


def _is_pickle(value: bytes) -> bool:
    """Reads its first instructions, without following them."""
    try:
        steps = list(islice(pickletools.genops(value), _STEPS_TO_RECOGNISE))
    except ValueError:
        return False
    return len(steps) == _STEPS_TO_RECOGNISE or steps[-1][2] == len(value) - 1
