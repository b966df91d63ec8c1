"""Finds Megatron's index. Without one, the user must say what the tokens are."""

from pathlib import Path

from dbthroughput.storage import file_at

BARE_OPTIONS = "--option dtype=uint16 --option length=1024"

_MAGIC = b"MMIDIDX\0\0"


def index_beside(path: Path) -> Path | None:
    """Takes either of the two files."""
    index = file_at(path.with_suffix(".idx")) if path.suffix in (".bin", ".idx") else None
    return path.with_suffix(".idx") if index and index.read(0, len(_MAGIC)) == _MAGIC else None
