"""A decoder that spends its time in Python, and one that does 3% more of the same work."""

import json
from itertools import count

TEXT = json.dumps({f"atom{n}": {"at": [n / 7, n / 3, n], "kind": "C" * (n % 3)} for n in range(60)})
ONE_IN = 32
_calls = count()


def _work() -> float:
    return sum(sum(atom["at"]) + len(atom["kind"]) for atom in json.loads(TEXT).values())


def usual(value: bytes) -> float:
    next(_calls)
    return _work()


def slower(value: bytes) -> float:
    if next(_calls) % ONE_IN == 0:
        _work()
    return _work()
