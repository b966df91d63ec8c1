"""A key does not name a duplicate, so its locator is the key's size, the key and the value."""

import sys

KEY_SIZE_BYTES = 2


def join_duplicate(key: bytes, value: bytes) -> bytes:
    return len(key).to_bytes(KEY_SIZE_BYTES, sys.byteorder) + key + value


def split_duplicate(locator: bytes) -> tuple[bytes, bytes]:
    end = KEY_SIZE_BYTES + int.from_bytes(locator[:KEY_SIZE_BYTES], sys.byteorder)
    return locator[KEY_SIZE_BYTES:end], locator[end:]
