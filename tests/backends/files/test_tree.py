import os

from dbthroughput import open_db
from support.commands import assert_refused, cli, drop_privileges
from support.databases import write_files

RECORDS = [(b".hidden", b"1"), (b"a-b", b""), (b"a/b/c.jpg", b"2"), (b"caf\xe9", b"3")]


def test_keys_are_relative_paths_in_byte_order_and_links_are_followed_once(tmp_path):
    folder = write_files(tmp_path / "db", RECORDS)
    (folder / "a/up").symlink_to("..")
    (folder / "linked").symlink_to("a/b")
    os.mkfifo(folder / "pipe")
    with open_db(folder, type="files") as database:
        assert list(database.cursor()) == [*RECORDS, (b"linked/c.jpg", b"2")]
        assert [warning.code for warning in database.warnings] == ["special-files"]


def test_it_is_never_detected(tmp_path):
    assert_refused(cli("run", write_files(tmp_path / "db", RECORDS)), 3, "--type")


def test_a_part_that_cannot_be_read_is_no_silent_loss(tmp_path):
    folder = write_files(tmp_path / "db", RECORDS)
    (folder / "dangling").symlink_to("nowhere")
    assert_refused(cli("run", folder, "--type", "files"), 3, folder / "dangling")
    (folder / "dangling").unlink()
    (folder / "a/b").chmod(0)
    done = cli("run", folder, "--type", "files", preexec_fn=drop_privileges)
    assert_refused(done, 3, "Permission denied", folder / "a/b")
