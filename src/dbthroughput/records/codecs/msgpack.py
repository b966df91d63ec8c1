"""MessagePack."""

from msgpack import UnpackException, unpackb

from dbthroughput.records.sample import WrongKind
from dbthroughput.records.serialisation import Serialisation


class MsgpackCodec(Serialisation):
    title, has_signature = "msgpack", False
    first_bytes = bytes([*range(0x80, 0xA0), *range(0xDC, 0xE0)])  # a map or an array

    def parse(self, value: bytes) -> object:
        try:
            return unpackb(value, strict_map_key=False)
        except (ValueError, TypeError, OverflowError, UnpackException) as error:
            raise WrongKind(f"it is not msgpack, or is damaged ({error})") from None


CODEC = MsgpackCodec()
