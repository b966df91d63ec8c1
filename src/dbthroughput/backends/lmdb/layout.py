"""Where an LMDB's two files are, whichever path the user gave."""

from pathlib import Path

from msgspec import Struct

from dbthroughput.system.locks import is_held

DATA_NAME = "data.mdb"


class Layout(Struct, frozen=True):
    path: Path  # what LMDB is given: the folder, or the single file
    is_folder: bool

    @property
    def data_file(self) -> Path:
        return self.path / DATA_NAME if self.is_folder else self.path

    @property
    def lock_file(self) -> Path:
        return self.path / "lock.mdb" if self.is_folder else Path(f"{self.path}-lock")


def possible_layouts(path: Path) -> list[Layout]:
    """An owner may have opened the data in any of these ways, each with its own lock file."""
    data_file = path / DATA_NAME if path.is_dir() else path
    layouts = []
    for name in dict.fromkeys([data_file.absolute(), data_file.resolve()]):
        if name.name == DATA_NAME:
            layouts.append(Layout(name.parent, is_folder=True))
        layouts.append(Layout(name, is_folder=False))
    return layouts


def choose_layout(path: Path) -> tuple[Layout, bool]:
    """Prefers one whose lock file is in use, or exists. Also returns whether it is in use."""
    layouts = possible_layouts(path)
    with_lock_file = [layout for layout in layouts if layout.lock_file.exists()]
    held = [layout for layout in with_lock_file if is_held(layout.lock_file)]
    return (held or with_lock_file or layouts)[0], bool(held)
