"""JSON. The standard library's parser also takes NaN and Infinity, which scientific data has."""

import json
import re

from dbthroughput.records.sample import WrongKind
from dbthroughput.records.serialisation import Serialisation

_START = re.compile(rb"(\xef\xbb\xbf)?\s*[{\[]")


class JsonCodec(Serialisation):
    title, first_bytes, has_signature = "JSON", b"{[ \t\r\n\xef", False

    def could_be(self, value: bytes) -> bool:
        return bool(_START.match(value))

    def parse(self, value: bytes) -> object:
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            raise WrongKind(f"it is not JSON, or is damaged ({str(error)[:100]})") from None


CODEC = JsonCodec()
