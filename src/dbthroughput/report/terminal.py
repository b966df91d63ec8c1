"""Keeps users' text from acting on a terminal, and their secrets from showing."""

from collections.abc import Iterable

from dbthroughput.masking import masked
from dbthroughput.notice import Notice


def printable(text: str) -> str:
    """Writes control characters and undecodable bytes as escapes, and masks secrets."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in masked(text))


def warning_lines(notices: Iterable[Notice]) -> str:
    return "".join(printable(f"warning [{each.code}]: {each.message}") + "\n" for each in notices)
