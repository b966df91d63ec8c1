"""Tells what a value is, and its shape. It runs nothing, and unpickles nothing."""

import json
import pickletools
import re
from contextlib import suppress
from itertools import islice

from dbthroughput.records import codecs
from dbthroughput.records.sample import Undecodable

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|[(c\]}]")
_PICKLE_STEPS = 200
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f\x7f]")
_LARGEST_JSON_TO_PARSE = 4 << 20


def recognize(value: bytes) -> tuple[str, str | None]:
    """Returns the value's kind, and its shapes if it has any."""
    for codec in codecs.load_all():
        if codec.could_be(value):
            with suppress(Undecodable):
                return codec.describe(value)
    return _shapeless_kind(value), None


def _shapeless_kind(value: bytes) -> str:
    if not value:
        return "empty"
    if value.startswith(b"\x1f\x8b\x08"):
        return "gzip"
    if value.endswith(b".") and _PICKLE_START.match(value) and _is_pickle(value):
        return "pickle"
    if _CONTROL_CHARACTER.search(value):
        return "binary"
    try:
        text = value.decode("utf-8-sig").strip()
    except UnicodeDecodeError:
        return "binary"
    if text[:1] + text[-1:] in ("{}", "[]"):
        with suppress(ValueError, RecursionError):
            if len(text) > _LARGEST_JSON_TO_PARSE or json.loads(text) is not None:
                return "JSON"
    return "text"


def _is_pickle(value: bytes) -> bool:
    """Reads its first instructions, without following them."""
    try:
        steps = list(islice(pickletools.genops(value), _PICKLE_STEPS))
    except ValueError:
        return False
    return len(steps) == _PICKLE_STEPS or steps[-1][2] == len(value) - 1
