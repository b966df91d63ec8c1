"""Keeps users' text from acting on a terminal."""

from collections.abc import Iterable

from dbthroughput.notice import Notice


def printable(text: str) -> str:
    """Writes control characters and undecodable bytes as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def warning_lines(notices: Iterable[Notice]) -> str:
    return "".join(printable(f"warning [{each.code}]: {each.message}") + "\n" for each in notices)
