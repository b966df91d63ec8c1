"""What every command's result has in common."""

from typing import Annotated, Any, cast

import msgspec
from msgspec import Struct

from dbthroughput.masking import masked, masked_command, masked_setting
from dbthroughput.notices import Notice

SCHEMA = 1

Positive = Annotated[float, msgspec.Meta(gt=0)]
Count = Annotated[int, msgspec.Meta(gt=0)]
SOME = msgspec.Meta(min_length=1)


class Document(Struct, frozen=True, kw_only=True):
    """A command's result, whose attributes mirror its file.

    A field that is added to any part of one needs a default, which older files then get.
    """

    schema: int = SCHEMA  # rises only if a field is removed or changes its meaning
    kind: str  # the command that wrote it
    command: str  # one that repeats it, with any secret masked
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """Returns the result file's content, ready for `json.dump`."""
        return cast(dict[str, Any], _without_secrets(msgspec.to_builtins(self)))

    @classmethod
    def fields_from(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Undoes whatever `to_dict` does beyond naming the fields."""
        return content


def _without_secrets(value: Any, name: str = "") -> Any:
    if name in ("option", "loader_arg") and isinstance(value, dict):  # a name may give one away
        return {each: masked_setting(each, text) for each, text in value.items()}
    if name == "job" and isinstance(value, str):
        return masked_command(value)
    if isinstance(value, dict):
        return {each: _without_secrets(member, each) for each, member in value.items()}
    if isinstance(value, tuple | list):
        return list(map(_without_secrets, value))
    return masked(value) if isinstance(value, str) else value
