"""How this process reads from object stores, and what it has asked of them so far."""

import threading

from msgspec import Struct
from msgspec.structs import astuple, replace

USUAL_REQUEST_BYTES = 8 << 20


class Pace(Struct):
    in_flight: int = 8  # of one scan, where nothing is timed
    request_bytes: int = USUAL_REQUEST_BYTES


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


pace = Pace()
_total, _lock = Traffic(), threading.Lock()


def count(**amounts: int) -> None:
    with _lock:
        for name, amount in amounts.items():
            setattr(_total, name, getattr(_total, name) + amount)


def so_far() -> Traffic:
    return replace(_total)
