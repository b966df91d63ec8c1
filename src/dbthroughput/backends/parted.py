"""Gives a dataset of several parts the public face that `open_db` returns."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from dbthroughput.backends.contract import Backend
from dbthroughput.backends.cursor import Cursor, Record
from dbthroughput.backends.database import select_tables
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.faults import errors_about
from dbthroughput.backends.table_chain import TableChain


class PartedBackend(Backend):
    """A cursor opens each part when it gets there, so that there can be any number."""

    def __init__(self, dataset: Dataset, part_class: type[Backend]) -> None:
        self._dataset, self._part_class = dataset, part_class
        super().__init__(Path(dataset.name), dataset.options)

    def open(self) -> None:
        self._tables: dict[str, Sequence[str]] = {}  # by part
        self._counts = []
        self.warnings += filter(None, [self._dataset.notice_of_left_out()])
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

    def _cursor_over(self, tables: Sequence[str]) -> Cursor:
        wanted = select_tables(self.path, self.tables(), tables)

        def scan() -> Iterator[Record]:
            for path, own in self._tables.items():
                if names := [name for name in own if name in wanted]:
                    with self._part_class(Path(path), self.options) as part:
                        yield from part.cursor(*names)

        return TableChain([Cursor.over(scan)], lambda: errors_about(self.path))
