"""The value of a tar sample, whose fields are decoded by their endings as WebDataset does."""

import re
from contextlib import suppress

from msgpack import UnpackException, unpackb

from dbthroughput import notices
from dbthroughput.backends.table import Fields
from dbthroughput.notices import Notice
from dbthroughput.records import codecs, images
from dbthroughput.records.codec import ValueDescription
from dbthroughput.records.sample import NeedsCode, Undecodable, WrongKind
from dbthroughput.records.serialisation import Serialisation
from dbthroughput.units import some_of

# No packer but the tar backend gives a short name the form of a long one.
_START = re.compile(rb"\xde..\xda\0.\.", re.DOTALL)
_INTEGERS = {"cls", "cls2", "class", "count", "index", "inx", "id"}
_TEXTS = {"txt", "text", "transcript"}
_CODECS = {
    **{name: name for name in ["json", "npy", "npz", "msgpack", "pickle"]},
    **{"jsn": "json", "mp": "msgpack", "msg": "msgpack", "pkl": "pickle", "pyd": "pickle"},
    **dict.fromkeys(["pbm", "pgm", "ppm"], "image"),  # other images are known by their bytes
}
_WAY_OUT = "--decode msgpack+FILE.py:FUNCTION gives your own function the fields as bytes"


class WebDatasetCodec(Serialisation):
    title, first_bytes, spells_out_arrays = "WebDataset sample", b"\xde", False

    def could_be(self, value: bytes) -> bool:
        return bool(_START.match(value))

    def parse(self, value: bytes) -> dict[str, object]:
        return {name[1:]: _decoded(name, content) for name, content in self._fields(value).items()}

    def parse_fields(self, fields: Fields) -> dict[str, object]:
        if fields.codec != "webdataset":
            raise WrongKind("it is not a sample of a tar")
        return {name[1:].lower(): _decoded(name.lower(), each) for name, each in fields.items()}

    def describe(self, value: bytes) -> ValueDescription:
        fields: dict[str, object] = {}
        for name, content in self._fields(value).items():
            fields[name[1:]] = content
            with suppress(Undecodable):
                fields[name[1:]] = _decoded(name, content)
        return self._description_of(fields)

    def caution(self, value: bytes, has_consumer: bool) -> Notice | None:
        names = [
            repr(name)
            for name, content in self.parse(value).items()
            if isinstance(content, bytes) and not images.starts_like_an_image(content)
        ]
        notice = notices.UNDECODED_FIELDS.format(names=some_of(names), way_out=_WAY_OUT)
        return notice if names else None

    def _fields(self, value: bytes) -> dict[str, bytes]:
        with suppress(ValueError, TypeError, UnpackException):
            if self.could_be(value):
                fields: dict[str, bytes] = unpackb(value, unicode_errors="backslashreplace")
                if set(map(type, fields)) == {str} and set(map(type, fields.values())) == {bytes}:
                    return {name.lower(): content for name, content in fields.items()}
        raise WrongKind("it is not a sample of a tar")


CODEC = WebDatasetCodec()


def _decoded(name: str, content: bytes) -> object:
    rest, _, ending = name.rpartition(".")
    try:
        if ending == "gz":
            content = bytes(codecs.load("gzip").load(content))  # type: ignore[call-overload]
            ending = rest.rpartition(".")[2]
        if ending in _INTEGERS:
            return int(content)
        if ending in _TEXTS:
            return content.decode()
        return codecs.load(_CODECS[ending]).load(content) if ending in _CODECS else content
    except NeedsCode as error:
        raise Undecodable(
            f"in its field {name[1:]!r}, {error}, which could run code; {_WAY_OUT}"
        ) from None
    except (Undecodable, ValueError) as error:
        raise Undecodable(
            f"its field {name[1:]!r} is faulty ({error!s:.200}); {_WAY_OUT}"
        ) from None
