"""Gives a dataset of several parts the public face that `open_db` returns."""

import resource
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.database import select_tables
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.part_names import PartName, PartNames
from dbthroughput.backends.table_chain import TableChain

_FILES_FOR_A_PART = 8  # most of the limit is left to the caller


class PartedBackend(Backend):
    """A cursor opens each part when it gets there, so that there can be any number."""

    def __init__(self, dataset: Dataset, part_class: type[Backend]) -> None:
        self._dataset, self._part_class = dataset, part_class
        super().__init__(Path(dataset.name), dataset.options)

    def open(self) -> None:
        self._tables: dict[str, Sequence[str]] = {}  # by part
        self._counts = []
        self._kept: dict[int, Backend] = {}  # open for get_many, the last used at the end
        self._names = PartNames(self._dataset.parts)
        self._lock = threading.Lock()
        self.resources.callback(self._kept.clear)  # each closes with its last reference
        self.warnings += self._dataset.notices()
        for path in self._dataset.parts:
            with self._part_class(Path(path), self.options) as part, errors_about(path):
                self._tables[path] = part.tables()
                self._counts.append(part.count())
                self.warnings += [notice.about(path) for notice in part.warnings]

    def tables(self) -> Sequence[str]:
        return list(dict.fromkeys(name for names in self._tables.values() for name in names))

    def count(self) -> int | None:
        return None if None in self._counts else sum(filter(None, self._counts))

    def open_cursor(self, table: str) -> Cursor:
        return self._cursor_over([table])

    def _values_in_parts(
        self, keys: list[bytes], table: str | None, parts: Sequence[PartName | None]
    ) -> list[bytes | None]:
        numbers = list(map(self._names.number_of, parts))
        by_part: dict[int, list[bytes]] = {}
        for number, key in zip(numbers, keys, strict=True):
            by_part.setdefault(number, []).append(key)
        for number, own in by_part.items() if len(by_part) > 1 else ():
            self._opened(number)._request(own, table)  # noqa: SLF001
        found = {
            number: iter(self._opened(number)._values_of(own, table))  # noqa: SLF001
            for number, own in by_part.items()
        }
        return [next(found[number]) for number in numbers]

    def _opened(self, number: int) -> Backend:
        path = Path(self._dataset.parts[number])
        with self._lock:
            opened = self._kept.pop(number, None) or self._part_class(path, self.options)
            self._kept[number] = opened
            if len(self._kept) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // _FILES_FOR_A_PART:
                del self._kept[next(iter(self._kept))]
        return opened

    def _cursor_over(self, tables: Sequence[str]) -> Cursor:
        wanted = select_tables(self.path, self.tables(), tables)

        def scan() -> Iterator[Record]:
            for path, own in self._tables.items():
                if names := [name for name in own if name in wanted]:
                    with self._part_class(Path(path), self.options) as part:
                        yield from part.cursor(*names)

        return TableChain([Cursor.over(scan)], lambda: errors_about(self.path))
