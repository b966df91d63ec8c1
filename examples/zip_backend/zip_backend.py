"""A dbthroughput backend for ZIP archives: member names are keys, and contents are values."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import ClassVar
from zipfile import ZipFile, is_zipfile

from dbthroughput import Backend, BackendOption, Cursor


class ZipBackend(Backend):
    known_options: ClassVar[Mapping[str, BackendOption]] = {
        "suffix": BackendOption(default="", help="Read only members whose names end like this.")
    }

    @classmethod
    def detect(cls, path: Path) -> bool:
        return is_zipfile(path)

    def open(self) -> None:
        self.archive = self.resources.enter_context(ZipFile(self.path))

    def open_cursor(self, table: str) -> Cursor:
        return Cursor.over(self.records)

    def getter(self, table: str) -> Callable[[bytes], bytes]:
        return lambda key: self.archive.read(key.decode())

    def records(self) -> Iterator[tuple[bytes, bytes]]:
        for member in self.archive.infolist():
            if not member.is_dir() and member.filename.endswith(self.options["suffix"]):
                yield member.filename.encode(), self.archive.read(member)
