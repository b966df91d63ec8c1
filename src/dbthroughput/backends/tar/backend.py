"""The tar backend."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from dbthroughput.backends.cursor import Record
from dbthroughput.backends.database import Opening
from dbthroughput.backends.faults import name_of_key
from dbthroughput.backends.support.framed import FramedDatabase, FramedFormat
from dbthroughput.backends.tar.links import HARD_LINK, REGULAR, Links
from dbthroughput.backends.tar.native_cursor import TarCursor, key_of, starts_with_a_header
from dbthroughput.notice import Notice

if TYPE_CHECKING:
    from dbthroughput.backends.support.framed_cursor import Input

_FOLDER = "5"
_MEMBERS_TO_JUDGE_BY = 50


class _Tar(FramedDatabase):
    def open(self) -> None:
        super().open()
        self._links = Links(self._new_tar_cursor, bool(self._compression))

    def cursor_over(self, content: "Input") -> TarCursor:
        return TarCursor(content, self._warn_of_skipping, self._links.content)

    def names_left_out(self) -> Iterator[bytes]:
        with closing(self._new_tar_cursor()) as cursor:
            for name, kind, *_ in cursor.members():
                if kind != _FOLDER and not (kind in REGULAR + HARD_LINK and key_of(name)):
                    yield name

    def _new_tar_cursor(self) -> TarCursor:
        self._cursors.add(cursor := self.cursor_over(self._input))
        return cursor

    def _warn_of_skipping(self, name: bytes) -> None:
        finding = f"Members that belong to no sample are left out, such as {name_of_key(name)}."
        remedy = "A sample's members are files with names like KEY.FIELD."
        self.warn_once(Notice("skipped-members", finding, remedy))


class TarFormat(FramedFormat):
    endings = (".tar", ".tar.gz", ".tgz")
    companion_rank = 1

    def starts_file(self, start: bytes) -> bool:
        return starts_with_a_header(start)

    def framed_database(self, opening: Opening, is_native: bool) -> FramedDatabase:
        return _Tar(opening, self, is_native)

    def are_alike(self, one: Path, other: Path) -> bool:
        ours, theirs = _first_endings(one), _first_endings(other)
        return not (ours and theirs and ours.isdisjoint(theirs))

    def encode(self, records: Iterable[Record]) -> Iterator[bytes]:
        from dbthroughput.backends.tar.writer import encode_samples

        return encode_samples(records)


def _first_endings(path: Path) -> set[str]:
    import tarfile

    with suppress(tarfile.TarError, EOFError, OSError), tarfile.open(path) as archive:
        members = islice(archive, _MEMBERS_TO_JUDGE_BY)
        return {Path(each.name).suffix.lower() for each in members if each.isfile()}
    return set()  # reading it will tell what is wrong


FORMAT = TarFormat()
