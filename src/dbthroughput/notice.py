"""A warning that travels with a result."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    """Why a number may mislead. `code` is stable; `message` says what to do about it."""

    code: str
    message: str
