"""Git LFS pointers and pipes, in place of any file of any format."""

import os

import pytest

from dbthroughput import DatabaseError, open_db
from support.commands import assert_refused, cli
from support.databases import ALL_WRITERS, some_records, write_files
from support.wire import as_named_tensors

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345678\n"
FILES = [
    *(
        (kind, name)
        for kind in ("leveldb", "rocksdb")
        for name in ("CURRENT", "MANIFEST*", "*.log")
    ),
    *[("leveldb", "*.ldb"), ("rocksdb", "*.sst"), ("rocksdb", "OPTIONS*"), ("lmdb", "data.mdb")],
    *[("minidb", None), ("protodb", None)],
]


@pytest.mark.parametrize(("kind", "pattern"), FILES)
def test_each_is_named(kind, pattern, tmp_path):
    path = ALL_WRITERS[kind](tmp_path / "db", as_named_tensors(some_records(5)))
    file = max(path.glob(pattern)) if pattern else path
    file.write_text(POINTER)
    for type_name in (None, kind):
        with pytest.raises(DatabaseError, match=f"{file.name} is a Git LFS pointer"):
            open_db(path, type=type_name)
    file.unlink()
    os.mkfifo(file)
    with pytest.raises(DatabaseError, match="regular file"):
        open_db(path, type=kind)


def test_a_folder_of_pointers(tmp_path):
    path = write_files(tmp_path / "db", [(b"a.jpg", POINTER.encode())])
    assert_refused(cli("run", path), 3, "Git LFS pointer")
    assert_refused(cli("run", path, "--type", "files"), 3, "a.jpg is a Git LFS pointer")


@pytest.mark.parametrize("kind", ["leveldb", "lmdb", "minidb", "protodb", "rocksdb"])
def test_a_truncated_file_is_given_with_both_sizes(kind, tmp_path):
    path = ALL_WRITERS[kind](tmp_path / "db", as_named_tensors(some_records()))
    file = max([*path.glob("*.[lms]*")] or [path], key=lambda each: each.stat().st_size)
    size = file.stat().st_size
    os.truncate(file, size - 10)
    done = cli("run", path, "--passes", 1)
    assert done.returncode == 3
    assert str(size) in done.stderr.replace(",", "")
    assert str(size - 10) in done.stderr.replace(",", "")
