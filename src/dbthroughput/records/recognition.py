"""Tells what a value is, and its shape. It runs nothing, and unpickles nothing."""

import json
import pickletools
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from dbthroughput.records import datum, images, npy, tensor_protos
from dbthroughput.records.sample import Undecodable

_PICKLE_START = re.compile(rb"\x80[\x02-\x05]|[(c\]}]")
_PICKLE_STEPS = 200
_PROTOBUF_START = re.compile(rb"[\x08\x0a\x10\x18\x1a\x22\x28\x2a\x32\x35\x38\x3a]")
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0b\x0e-\x1f\x7f]")
_LARGEST_JSON_TO_PARSE = 4 << 20
_MESSAGES: list[Callable[[bytes], tuple[str, str]]] = [
    lambda value: ("Datum", datum.shape_of(value)),
    tensor_protos.kind_and_shapes,
]


def recognize(value: bytes) -> tuple[str, str | None]:
    """The value's kind, and its shapes if it has any."""
    with suppress(Undecodable):
        if images.starts_like_an_image(value):
            return images.format_and_shape(value)
        if value.startswith(npy.MAGIC):
            return "npy", npy.shape_of(value)
    if _PROTOBUF_START.match(value):
        for describe in _MESSAGES:
            with suppress(Undecodable):
                return describe(value)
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
    """By reading its first instructions, which is not following them."""
    try:
        steps = list(islice(pickletools.genops(value), _PICKLE_STEPS))
    except ValueError:
        return False
    return len(steps) == _PICKLE_STEPS or steps[-1][2] == len(value) - 1
