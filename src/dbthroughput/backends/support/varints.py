"""The variable-length integers of LevelDB and protobuf."""

from dbthroughput.storage import Content


def encode_varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*encoded, number])


def read_varint(content: Content, position: int) -> tuple[int, int]:
    """Returns the number, and the position after it. Raises ValueError if it does not end."""
    number = 0
    for index, byte in enumerate(content[position : position + 10]):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, position + index + 1
    raise ValueError("a number does not end")
