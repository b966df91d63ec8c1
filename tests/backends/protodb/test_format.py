import pytest

from dbthroughput import DatabaseError, open_db, run
from support.databases import some_records, write_minidb, write_protodb
from support.wire import as_named_tensors

RECORDS = as_named_tensors(some_records(3))


def test_a_cut_file_is_refused_with_the_offset(tmp_path):
    content = write_protodb(tmp_path / "db", RECORDS).read_bytes()
    last = len(content) // 3 * 2
    for size in range(last + 1, len(content)):
        (tmp_path / "db").write_bytes(content[:size])
        with (
            open_db(tmp_path / "db") as database,
            pytest.raises(DatabaseError, match=f"offset {last} "),
        ):
            list(database.cursor())


def test_names_may_repeat_and_tensors_decode(tmp_path):
    path = write_protodb(tmp_path / "db", RECORDS * 2)
    assert run(path, type="ProtoDB", order="shuffle", decode="tensors", passes=1).summary.items == 6


def test_detection_tells_it_from_a_minidb_that_starts_with_the_same_byte(tmp_path):
    large = write_protodb(tmp_path / "large", as_named_tensors(some_records(2, 300_000)))
    minidb = write_minidb(tmp_path / "minidb", [(b"0123456789", b"v")])
    assert [run(path, passes=1).database.type for path in (large, minidb)] == ["protodb", "minidb"]
