import pytest

from dbthroughput import open_db
from dbthroughput.backends.dataset import Dataset
from support.commands import assert_refused, cli
from support.databases import some_records, write_lmdb, write_parts
from support.tracing import joined

PARTS = [
    [(b"%d" % n, b"value %d %d" % (p, n)) for n in range(size)] for p, size in enumerate([3, 5, 2])
]


@pytest.fixture
def source(tmp_path):
    return write_parts(tmp_path / "source", write_lmdb, PARTS)


def convert(source, kind, flags=""):
    return cli("convert", source, source.with_name("copy"), "--to-type", kind, *flags.split())


def parts_of(path, *tables):
    return [list(open_db(part).cursor(*tables)) for part in Dataset.find(str(path)).parts]


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "minidb", "rocksdb"])
def test_parts_are_kept(kind, source, tmp_path):
    assert "10 records in 3 parts" in convert(source, kind).stdout
    assert parts_of(tmp_path / "copy") == PARTS
    assert (tmp_path / f"copy/part-2.{kind}").exists()


def test_names_are_kept_unless_that_would_change_their_order(tmp_path):
    for folder, names in [("a", ["train/x.lmdb", "val/x.lmdb"]), ("b", ["x.aselmdb", "x.lmdb"])]:
        for name, records in zip(names, PARTS, strict=False):
            (part := tmp_path / folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
            write_lmdb(part, records, subdir=False)
        convert(tmp_path / folder / "in", "minidb")
        assert parts_of(tmp_path / folder / "copy") == PARTS[:2]
    assert (tmp_path / "a/copy/val/x.minidb").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--limit 4", [PARTS[0], PARTS[1][:1]]),
        ("--exclude [0-2] --exclude 4", [PARTS[1][3:4]]),
        ("--parts 1", [joined(PARTS)]),
        ("--parts 2", [joined(PARTS)[:5], joined(PARTS)[5:]]),
        ("--parts 3 --limit 3", [[record] for record in PARTS[0]]),
    ],
)
def test_selecting_and_dividing(flags, expected, source, tmp_path):
    assert convert(source, "minidb", flags).returncode == 0
    assert parts_of(tmp_path / "copy") == expected
    assert (tmp_path / "copy").is_file() == (flags == "--parts 1")


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "rocksdb", "files"])
def test_merging_repeated_keys_needs_new_numbers(kind, source, tmp_path):
    assert_refused(convert(source, kind, "--parts 1"), 3, "'0'", "--renumber")
    assert list(tmp_path.iterdir()) == [source]
    assert convert(source, kind, "--parts 1 --renumber").returncode == 0
    expected = [(b"%08d" % n, value) for n, (_, value) in enumerate(joined(PARTS))]
    assert list(open_db(tmp_path / "copy", type=kind).cursor()) == expected


def test_numbers_run_on_through_kept_parts_and_leave_bookkeeping_out(tmp_path):
    source = write_parts(tmp_path / "source", write_lmdb, [[*x, (b"length", b"9")] for x in PARTS])
    assert "[skipped-metadata]" in convert(source, "lmdb", "--renumber").stderr
    parts = parts_of(tmp_path / "copy")
    assert ([int(key) for key, _ in joined(parts)], len(parts)) == (list(range(10)), 3)


def test_bookkeeping_in_new_parts_is_warned_of(tmp_path):
    source = write_lmdb(tmp_path / "source", [*PARTS[1], (b"length", b"5")])
    assert "[stale-metadata]" in convert(source, "lmdb", "--parts 2").stderr


def test_tables_are_divided_too(tmp_path):
    (source := tmp_path / "source").mkdir()
    first, second = some_records(8)[:4], some_records(8)[4:]
    write_lmdb(source / "0", [], {b"a": first, b"b": first})
    write_lmdb(source / "1", [], {b"a": second, b"b": second})
    assert convert(source, "lmdb", "--parts 3").returncode == 0
    for table in "ab":
        assert joined(parts_of(tmp_path / "copy", table)) == first + second


def test_more_parts_than_records(source, tmp_path):
    assert_refused(convert(source, "lmdb", "--parts 11"), 2, "10 records")
    flags = ["--type", "lmdb", "--records", 2, "--value-size", 1, "--parts", 3]
    assert_refused(cli("generate", tmp_path / "new", *flags), 2, "2 records")


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "protodb"])
def test_generated_parts_hold_the_records_of_one_database(kind, tmp_path):
    flags = ["--type", kind, "--records", 10, "--value-size", "5-50"]
    assert "in 3 parts" in cli("generate", tmp_path / "parts", *flags, "--parts", 3).stdout
    cli("generate", tmp_path / "whole", *flags)
    parts = parts_of(tmp_path / "parts")
    assert ([joined(parts)], list(map(len, parts))) == (parts_of(tmp_path / "whole"), [3, 3, 4])
