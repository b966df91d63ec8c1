"""What every command's result has in common."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, ClassVar, cast

from dbthroughput.masking import masked, masked_setting
from dbthroughput.notice import Notice

SCHEMA = 1


@dataclass(frozen=True, kw_only=True)
class Document:
    """A command's result, whose attributes mirror its file.

    A field that is added to any part of one needs a default, which older files then get.
    """

    kind: ClassVar[str]

    command: str
    warnings: tuple[Notice, ...]

    def to_dict(self) -> dict[str, Any]:
        """Returns the result file's content, ready for `json.dump`."""
        members = as_plain_data(members_of(self))
        members["warnings"] = members.pop("warnings")  # after what they are about
        return {"schema": SCHEMA, "kind": self.kind, **members}

    @classmethod
    def fields_from(cls, content: dict[str, Any]) -> dict[str, Any]:
        """Undoes whatever `to_dict` does beyond naming the fields."""
        return content


def as_plain_data(value: Any) -> Any:
    if isinstance(value, str):
        return masked(value)
    if isinstance(value, int | float | None):
        return value
    if isinstance(value, tuple | list):
        return [as_plain_data(item) for item in value]
    if isinstance(value, Notice):
        return {"code": value.code, "message": masked(value.message)}
    if isinstance(value, Document):
        return value.to_dict()
    if isinstance(value, Mapping):  # its names may be the user's
        value = {x: masked_setting(x, y) if isinstance(y, str) else y for x, y in value.items()}
    return {name: as_plain_data(member) for name, member in members_of(value).items()}


def members_of(value: Any) -> Mapping[str, Any]:
    """Returns the items of a mapping, or the fields of a dataclass.

    `vars` misses the defaults in one that was read from a file.
    """
    if is_dataclass(value):
        return {each.name: getattr(value, each.name) for each in fields(value)}
    return cast(Mapping[str, Any], value)
