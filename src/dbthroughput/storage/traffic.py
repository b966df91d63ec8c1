"""How this process reads from object stores, and what it has asked of them so far."""

import math
import threading
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import astuple, replace

USUAL_REQUEST_BYTES = 8 << 20
USUAL_MAX_BYTES = 10**9  # for one command


class Pace(Struct):
    in_flight: int = 8  # of one scan, where nothing is timed
    request_bytes: int = USUAL_REQUEST_BYTES


class Allowance(Struct):
    """The bytes that this process may fetch. Its readers stop by themselves once it is spent."""

    bytes: float = math.inf
    on_spent: Callable[[], object] = lambda: None
    spent: int = 0

    @property
    def is_spent(self) -> bool:
        return self.spent > self.bytes


class Traffic(Struct):
    requests: int = 0  # with the retries
    retries: int = 0
    bytes: int = 0
    answers: int = 0  # to requests for bytes
    first_byte_ns: int = 0  # of them all

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(x + y for x, y in zip(astuple(self), astuple(other), strict=True)))

    def __sub__(self, other: "Traffic") -> "Traffic":
        return Traffic(*(x - y for x, y in zip(astuple(self), astuple(other), strict=True)))


pace, allowance = Pace(), Allowance()
_total, _lock = Traffic(), threading.Lock()


def count(**amounts: int) -> None:
    with _lock:
        for name, amount in amounts.items():
            setattr(_total, name, getattr(_total, name) + amount)


def spend(size: int) -> None:
    """Notes a request for so many bytes, before it is made."""
    with _lock:
        allowance.spent += size
    if allowance.is_spent:
        allowance.on_spent()


def so_far() -> Traffic:
    return replace(_total)
