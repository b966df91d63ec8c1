"""Keeps users' text from acting on a terminal."""


def printable(text: str) -> str:
    """`text` with control characters and undecodable bytes written as escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
