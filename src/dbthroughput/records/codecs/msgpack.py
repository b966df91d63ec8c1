"""MessagePack."""

import msgspec

from dbthroughput.records.sample import WrongKind
from dbthroughput.records.serialisation import Serialisation

_decode = msgspec.msgpack.Decoder().decode


class MsgpackCodec(Serialisation):
    title, has_signature = "msgpack", False
    first_bytes = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])  # a map or an array

    def parse(self, value: bytes) -> object:
        try:
            return _decode(value)
        except (ValueError, TypeError, RecursionError, MemoryError, msgspec.DecodeError) as error:
            raise WrongKind(f"it is not msgpack, or is damaged ({error})") from None


CODEC = MsgpackCodec()
