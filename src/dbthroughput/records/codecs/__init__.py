"""The registry of codecs. Each is a file here, named as `--decode` takes it, with a `CODEC`."""

from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbthroughput.records.codec import Codec

# Only the names, so that listing them imports no numpy.
NAMES = sorted(file.stem for file in Path(__file__).parent.glob("[!_]*.py"))
AUTO = "auto"
TAKING_FIELDS = (AUTO, "msgpack", "webdataset")  # a row or a tar sample reaches these unpacked


@cache
def load(name: str) -> "Codec":
    codec: Codec = import_module(f"{__name__}.{name}").CODEC
    return codec


def split_chain(text: str) -> tuple[list[str], str]:
    """Returns the codecs that `--decode` names, and the rest, which may be a user's function."""
    names = []
    while (name := text.partition("+")[0].lower()) in (AUTO, *NAMES):
        names.append(name)
        text = text[len(name) + 1 :]
    return names, text
