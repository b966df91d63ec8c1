import pickle

import pytest

from dbthroughput import open_db, run
from dbthroughput.backends.dataset import Dataset
from support.commands import assert_refused, cli
from support.databases import WRITERS, some_records, write_lmdb, write_parts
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


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("", [b"__len__", b"deleted_ids", b"length", b"metadata"]),
        ("--exclude nothing --limit 50", [b"__len__", b"deleted_ids", b"length", b"metadata"]),
        *((x, [b"metadata"]) for x in ["--parts 2", "--renumber", "--exclude 3"]),
    ],
)
def test_counts_are_copied_only_while_true_and_other_bookkeeping_always(flags, kept, tmp_path):
    notes = [(b"__len__", b"5"), (b"deleted_ids", b"[]"), (b"length", b"5"), (b"metadata", b"{}")]
    source = write_lmdb(tmp_path / "source", [*PARTS[1], *notes])
    done = convert(source, "lmdb", flags)
    assert [key for key, _ in open_db(tmp_path / "copy").cursor() if not key.isdigit()] == kept
    assert ("[skipped-metadata]" in done.stderr) == (len(kept) == 1)


def test_bookkeeping_that_a_copy_cannot_hold_must_be_excluded(tmp_path):
    source = write_lmdb(tmp_path / "source", [*PARTS[1], (b"metadata", b"{}")])
    assert_refused(convert(source, "tfrecord", "--renumber"), 3, "--exclude metadata")
    assert "5 records" in convert(source, "tfrecord", "--renumber --exclude metadata").stdout


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "minidb"])
@pytest.mark.parametrize(("length", "samples"), [([0.5] * 3, 5), (4, 4)])
def test_among_words_length_is_a_sample_if_it_is_built_like_one(kind, length, samples, tmp_path):
    vectors = dict.fromkeys([b"house", b"length", b"metadata", b"river", b"stone"], [0.1] * 3)
    records = [(key, pickle.dumps(x)) for key, x in (vectors | {b"length": length}).items()]
    source = WRITERS[kind](tmp_path / "source", records)
    assert run(source, decode="auto", passes=1).summary.items == samples
    assert f"{samples} records" in convert(source, "lmdb", "--renumber").stdout


def test_a_copy_of_some_parts_shows_no_hole(tmp_path):
    source = write_parts(tmp_path / "source", write_lmdb, [PARTS[0], [], PARTS[1], PARTS[2]])
    assert convert(source, "lmdb").returncode == 0
    assert cli("inspect", tmp_path / "copy", "--verify").returncode == 0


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
