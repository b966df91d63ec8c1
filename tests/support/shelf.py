"""A plug-in that uses every documented hook."""

import pickle
from bisect import bisect_left
from typing import ClassVar

from dbthroughput import Backend, BackendOption, Cursor


def write_shelf(path, records, **tables):
    path.mkdir()
    for name, rows in {"": records, **tables}.items():
        (path / f"_{name}.shelf").write_bytes(pickle.dumps(sorted(rows)))
    return path


class Plugin(Backend):
    known_options: ClassVar = {
        "mood": BackendOption(default="calm", help="Whether to warn.", choices=("calm", "anxious")),
        "lock": BackendOption(default="off"),
        "readahead": BackendOption(default="on"),
        "verify_checksums": BackendOption(default="off"),
    }

    @classmethod
    def detect(cls, path):
        return (path / "_.shelf").is_file()

    @classmethod
    def data_files(cls, path):
        return sorted(path.glob("*.shelf"))

    @classmethod
    def write(cls, path, records):
        write_shelf(path, records)

    @classmethod
    def versions(cls):
        return {"shelf": "1.0"}

    def open(self):
        self.rows = {
            file.stem[1:]: pickle.load(self.resources.enter_context(file.open("rb")))
            for file in self.data_files(self.path)
        }
        if self.options["mood"] == "anxious":
            self.warn("anxious", f"Readahead is {self.options['readahead']}.")

    def tables(self):
        return sorted(self.rows)

    def count(self):
        return sum(map(len, self.rows.values()))

    def open_cursor(self, table):
        return Cursor.over(lambda: self.rows[table], lambda key: self.records_from(table, key))

    def getter(self, table):
        return dict(self.rows[table]).get

    def records_from(self, table, key):
        return self.rows[table][bisect_left(self.rows[table], (key,)) :]
