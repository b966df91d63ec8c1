"""The registry of codecs. Each is a file here, named as `--decode` takes it, with a `CODEC`."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbthroughput.records.codec import Codec

# Only the names, so that listing them imports no numpy.
NAMES = sorted(file.stem for file in Path(__file__).parent.glob("[!_]*.py"))


def load(name: str) -> "Codec":
    codec: Codec = import_module(f"{__name__}.{name}").CODEC
    return codec


@cache
def load_all() -> "list[Codec]":
    return sorted(map(load, NAMES), key=lambda codec: not codec.has_signature)
