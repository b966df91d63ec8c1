"""What the programs that write datasets mean by the files and folders that they leave."""

import re
from pathlib import Path
from typing import NamedTuple

from dbthroughput.errors import DatabaseError
from dbthroughput.units import some_of


class Layout(NamedTuple):
    name: str
    marks: tuple[str, ...]  # globs, of which one matches in its folder


# These keep the files that they have replaced, and only their log says which are live.
_LOGGED_TABLES = [
    Layout("a Delta Lake table", ("_delta_log",)),
    Layout("an Iceberg table", ("metadata/*.metadata.json*",)),
    Layout("a Hudi table", (".hoodie",)),
    Layout("a Paimon table", ("snapshot/snapshot-*",)),
    Layout("the output of a Spark stream", ("_spark_metadata",)),
]
_OTHER_FORMATS = [
    Layout("a Zarr store", ("zarr.json", ".zarray", ".zgroup")),
    Layout("a MosaicML MDS dataset", ("shard.00000.mds*",)),
]
_OWN_NAMES = {"_metadata", "_common_metadata", "_SUCCESS", "_temporary", "_delta_log"}
# The endings under which browsers, aria2, gsutil, rclone and rsync keep a file until it is whole.
_UNFINISHED = re.compile(
    r"(.+?)(?:\.[0-9a-f]{8})?_?\.(?:part|partial|filepart|tmp|gstmp|crdownload|download|incomplete"
    r"|inprogress|aria2|_COPYING_)|\.(.+\.\w+)\.[A-Za-z0-9]{6}"
)


def data_folder(folder: Path) -> Path:
    """Returns where the data is, by the layout of `folder`. Refuses a table with a log."""
    if table := _layout_of(folder, _LOGGED_TABLES):
        raise DatabaseError(
            folder,
            f"it is {table}, which we cannot read, since only its log says which files are live; "
            "time it with --loader, or name the files that you mean with a quoted glob",
        )
    if (folder / "blobs").is_dir() and (folder / "snapshots").is_dir():
        return data_folder(_snapshot_in(folder))
    is_lerobot = (folder / "meta/info.json").is_file() and (folder / "data").is_dir()
    return folder / "data" if is_lerobot else folder


def refuse_inside_a_logged_table(folder: Path) -> None:
    """Its partitions have the replaced files too."""
    while "=" in folder.name or folder.name == "data":
        data_folder(folder := folder.parent)


def other_format_of(folder: Path) -> str | None:
    """Returns the name of a format that we do not read, whose files could pass for one of ours."""
    return _layout_of(folder, _OTHER_FORMATS)


def finished_name(path: Path) -> Path | None:
    """Returns what a file will be called, if its name says that it is still being written."""
    found = _UNFINISHED.fullmatch(path.name)
    return path.with_name(found[1] or found[2]) if found else None


def is_set_aside(path: Path, is_named: bool) -> bool:
    """Spark, Hive and Dask keep their own files under such names, and some are valid Parquet.

    If the user has named it, only the names that those programs use count.
    """
    return path.name in _OWN_NAMES if is_named else bool(re.fullmatch(r"_[^=]*", path.name))


def is_uncommitted(path: Path) -> bool:
    """Whether it is where a Hadoop job keeps the parts that it has yet to move into place."""
    if path.name != "_temporary" or (path.parent / "_SUCCESS").exists():
        return False
    return any(map(Path.is_file, path.rglob("*")))


def _layout_of(folder: Path, layouts: list[Layout]) -> str | None:
    return next((x.name for x in layouts if any(any(folder.glob(mark)) for mark in x.marks)), None)


def _snapshot_in(cache: Path) -> Path:
    """Hugging Face's cache has each file in `blobs`, and a folder of links for each revision."""
    snapshots = sorted(filter(Path.is_dir, (cache / "snapshots").iterdir()))
    if (main := cache / "refs/main").is_file():
        snapshots = [x for x in snapshots if x.name == main.read_text().strip()] or snapshots
    if len(snapshots) > 1:
        choices = some_of(list(map(str, snapshots)))
        raise DatabaseError(cache, f"it has several revisions; give one of {choices}")
    return snapshots[0] if snapshots else cache / "snapshots"
