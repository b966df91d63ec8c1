"""Writes commands that a shell reads back as the same words, and reads them as it does."""

import os
import re
import shlex
import sys
from collections.abc import Iterable

from dbthroughput.errors import UsageError
from dbthroughput.masking import masked

_PIECE = r"""\$'(?:[^'\\]|\\.)*'|'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\]"""
_ESCAPES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"e": b"\x1b"}


def shell_command(words: Iterable[str]) -> str:
    """Secrets are masked, since every command that we make is shown."""
    return " ".join(_quote(masked(word)) for word in words)


def our_command(name: str, paths: Iterable[str], words: Iterable[str] = ()) -> str:
    """Returns a dbthroughput command, in which no path can be taken for a flag."""
    arguments = (f"./{path}" if path.startswith("-") else path for path in paths)
    return shell_command(["dbthroughput", name, *arguments, *words])


def install_command(package: str) -> str:
    """Names this Python, since the environment may not be activated."""
    return shell_command([sys.executable, "-m", "pip", "install", package])


def split_command(line: str) -> list[str]:
    """shlex lacks `$'…'`, and takes a # inside a word for a comment. Only `~` is expanded."""
    words = []
    for match in re.finditer(rf"(#.*)|((?:{_PIECE})+)|\S", line, re.DOTALL):
        if match[1]:
            break
        if not match[2]:
            raise UsageError("a quotation is not closed, or the line ends in a backslash")
        word = "".join(map(_unquote, re.findall(_PIECE, match[2], re.DOTALL)))
        if "\0" in word:
            raise UsageError("it has a NUL character; text must be UTF-8")
        words.append(os.path.expanduser(word) if match[2][0] == "~" else word)  # noqa: PTH111
    return words


def _quote(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # A control character or a stray byte would not survive a terminal and a paste.
    spelt = (
        chr(byte) if 0x20 <= byte < 0x7F and byte not in b"'\\" else f"\\x{byte:02x}"
        for byte in os.fsencode(word)
    )
    return f"$'{''.join(spelt)}'"


def _unquote(piece: str) -> str:
    if not piece.startswith("$'"):
        return shlex.split(piece)[0]

    def unescape(escape: re.Match[bytes]) -> bytes:
        return bytes([int(escape[1], 16)]) if escape[1] else _ESCAPES.get(escape[2], escape[2])

    return os.fsdecode(re.sub(rb"\\x([0-9a-fA-F]{1,2})|\\(.)", unescape, os.fsencode(piece[2:-1])))
