"""Which files of a folder or a glob are a dataset's parts."""

import os

import bracex
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.backends import part_search
from dbthroughput.backends.dataset import Dataset
from dbthroughput.backends.path_patterns import join_paths
from support.commands import assert_refused, cli, run_json, warning_codes
from support.databases import (
    some_records,
    write_files,
    write_lmdb,
    write_minidb,
    write_tar,
    write_zip,
)

RECORDS = some_records(5)
PARTS = ("d/a.lmdb", "d/b.lmdb", "d/more/deep/c.lmdb")


@pytest.fixture(autouse=True)
def shards(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "d/more/deep").mkdir(parents=True)
    for part in reversed(PARTS):
        write_lmdb(tmp_path / part, RECORDS, subdir=False)
    for name in ("README.md", "LICENSE", "_SUCCESS", "split.json", ".gitattributes"):
        (tmp_path / "d" / name).write_text("" if name == "_SUCCESS" else "words")
    return tmp_path / "d"


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        *((name, PARTS) for name in ("d", "d/", "d/*", "d/**", "d/**/*.lmdb", "?")),
        *(
            (name, PARTS[:2])
            for name in ("d/*.lmdb*", "d/{b,a}.lmdb", "d/[ab].lmdb", "d/{*,a}.lmdb")
        ),
    ],
)
def test_parts_are_in_name_order_and_what_lies_beside_them_is_no_warning(name, parts):
    dataset = Dataset.find(name)
    assert (dataset.parts, dataset.left_out, dataset.backend.name) == (parts, (), "lmdb")


def test_a_recursive_glob_takes_a_database_that_is_a_folder_once(tmp_path):
    (tmp_path / "e").mkdir()
    for name in "ab":
        write_lmdb(tmp_path / "e" / name, RECORDS)
    assert Dataset.find("e/**").parts == ("e/a", "e/b")


def test_several_paths_are_one_dataset_that_its_command_repeats(shards):
    result = run_json(*sorted(map(str, shards.glob("[!.]*")), reverse=True), "--passes", 1)
    assert (result["database"]["parts"], result["summary"]["items"]) == (3, 15)
    assert run(result["workload"]["path"], passes=1).summary.items == 15
    assert "10 records in 2 parts" in cli("inspect", *PARTS[:2]).stdout


@given(st.sets(st.text("a01/{},\\ .$*-", min_size=1, max_size=5), min_size=2, max_size=4))
def test_any_paths_survive_being_joined(paths):
    assert sorted(bracex.expand(join_paths(list(paths)))) == sorted(paths)


def test_numbered_paths_are_joined_briefly():
    assert join_paths([f"d/x.{n:04}.lmdb" for n in range(2000)]) == "d/x.{0000..1999}.lmdb"


@pytest.mark.parametrize("name", ["d", "d/*.lmdb"])
@pytest.mark.parametrize("flags", [[], ["--type", "lmdb"]], ids=str)
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_bytes(bytes(9000)), "damaged"),
        (lambda path: path.symlink_to("gone"), "no such file"),
        (lambda path: os.mkfifo(path), "neither a regular file"),
        (lambda path: path.write_bytes(path.with_stem("a").read_bytes()[:9000]), "truncated"),
        (
            lambda path: path.write_text("version https://git-lfs.github.com/spec/v1" + " " * 99),
            "git lfs pull",
        ),
        (lambda path: write_minidb(path, RECORDS), "2 different databases"),
    ],
    ids=range(7),
)
def test_a_bad_part_is_refused_by_name(name, flags, make, cause, shards):
    make(shards / "bad.lmdb")
    assert_refused(cli("run", name, *flags), 3, "d/bad.lmdb", cause)


def test_an_empty_file_is_no_part_even_where_its_name_makes_it_one(tmp_path):
    write_minidb(tmp_path / "0.minidb", RECORDS)
    (tmp_path / "1.minidb").touch()
    assert_refused(cli("run", "*.minidb"), 3, "1.minidb", "empty")


@pytest.mark.parametrize("name", ["shard-2", "other"])
def test_a_folder_that_has_lost_its_data_is_refused(name, tmp_path):
    (tmp_path / "e").mkdir()
    for each in ("shard-1", name):
        write_lmdb(tmp_path / "e" / each, RECORDS)
    (tmp_path / "e" / name / "data.mdb").unlink()
    assert_refused(cli("run", "e"), 3, f"e/{name}:")


def test_other_files_that_could_be_data_are_named(shards):
    (shards / "labels.bin").write_bytes(bytes(100))
    result = run_json("d", "--passes", 1)
    assert warning_codes(result) == ["skipped-files"]
    assert "d/labels.bin" in result["warnings"][0]["message"]
    assert [each.code for each in open_db("d").warnings] == ["skipped-files"]
    assert_refused(cli("run", "d/a.lmdb", "d/labels.bin"), 3, "d/labels.bin", "not a database")


def test_a_plugin_that_claims_a_companion_makes_no_mix(shards, installed_example, add_site):
    add_site(installed_example)
    write_zip(shards / "metadata.npz", RECORDS)
    assert Dataset.find("d").parts == PARTS


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        (["d/*.mdb"], "d/*.mdb: no such file"),
        (["d/a.lmdb", "d/x.lmdb"], "d/x.lmdb: no such file"),
        (["d/*.md"], "matches no database"),
        (["d", "--type", "leveldb"], "looks like lmdb"),
    ],
)
def test_naming_no_dataset(arguments, fragment):
    assert_refused(cli("run", *arguments), 3, fragment)


def test_type_files_takes_a_folder_as_it_is_and_a_glob_as_several(tmp_path):
    result = run("d", type="files", passes=1)
    assert (result.database.parts, result.summary.items) == (1, 11)
    for name in ("x1", "x2"):
        write_files(tmp_path / name, RECORDS)
    assert run("x?", type="files", passes=1).summary.items == 10


def test_a_link_to_another_part_counts_once_unless_it_is_named(shards):
    (shards / "again.lmdb").symlink_to("a.lmdb")
    (shards / "more/up").symlink_to("..")
    assert run("d", passes=1).summary.items == 15
    assert run("d/a*.lmdb", passes=1).summary.items == 10
    assert run("d/more", passes=1).summary.items == 15


def test_a_large_folder_of_plain_files_is_refused_before_its_end(tmp_path, monkeypatch):
    monkeypatch.setattr(part_search, "MAX_OTHER_FILES", 10)
    write_files(tmp_path / "images", some_records(12))
    with pytest.raises(DatabaseError, match=r"over 10 files.*--type files"):
        Dataset.find("images")


def test_nothing_is_written_into_a_datasets_folder():
    assert_refused(cli("run", "d", "--output", "d/result.json"), 2, "part of the database")
    assert_refused(cli("convert", "d", "d/more/new", "--to-type", "lmdb"), 2, "part of the")
    assert_refused(cli("run", "d/*.lmdb", "--output", "json:d/b.lmdb"), 2, "part of the")


@pytest.mark.parametrize("command", ["run", "inspect", "compare", "sweep", "convert"])
def test_a_pattern_may_be_too_long_for_a_name(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [f"{'a' * 90}-{x}.tar" for x in ("one", "two", "three")]
    for name in names:
        write_tar(tmp_path / name, [(b"key", b"value")])
    pattern = f"{{{','.join(names)}}}"
    more = {
        "run": ["--passes", 1, "--output", "result.json"],
        "compare": [pattern, "--passes", 1, "--pairs", 6],
        "sweep": ["--passes", 1, "--runs", 1],
        "convert": ["copy", "--to-type", "tar"],
    }
    done = cli(command, pattern, *more.get(command, []))
    assert done.returncode in (0, 1, 4), done.stderr
    assert done.stdout
