"""Writes commands that a shell reads back as the same words."""

import os
import shlex
from collections.abc import Iterable


def shell_command(words: Iterable[str]) -> str:
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A control character or a stray byte would not survive a terminal and a paste.
    spelt = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelt)}'"
