import re

import pytest

from support.commands import assert_refused, cli
from support.databases import some_records, write_lmdb

LINE = re.compile(r"Iteration (\d{3,}), took \d+\.\d{5} seconds, throughput \d+\.\d{6} items/sec\.")


def iterations(*arguments, **settings):
    done = cli(*arguments, program="db_throughput", **settings)
    assert done.returncode == 0, done.stderr
    return [int(LINE.fullmatch(line)[1]) for line in done.stdout.splitlines()]


def test_defaults_give_ten_lines_and_no_file(kind, database, tmp_path):
    spelling = {"leveldb": "LevelDB", "lmdb": "LMDB", "minidb": "MiniDB"}[kind]
    flags = [f"--input_db={database}", f"--input_db_type={spelling}"]
    assert iterations(*flags, cwd=tmp_path) == list(range(10))
    assert list(tmp_path.iterdir()) == [database]


def test_every_spelling_of_flags_and_the_shortest_iterations(minidb):
    flags = ["--input_db", minidb, "-report_interval=1", "-repeat", 1200, "--profile_file="]
    assert iterations(*flags) == list(range(1200))


def test_profile_file_gets_folded_stacks_of_the_native_engine(tmp_path):
    path, file = write_lmdb(tmp_path / "db", some_records(20_000)), tmp_path / "db.prof"
    flags = [f"--input_db={path}", "--report_interval=5000000", f"--profile_file={file}"]
    assert iterations(*flags) == list(range(10))
    assert all(re.fullmatch(r".* \d+", line) for line in file.read_text().splitlines())
    assert "mdb09_cursor_get" in file.read_text() or "mdb_cursor_next" in file.read_text()


@pytest.mark.parametrize("flag", ["--use_reader", "--use_reader=true", "--use_reader 1"])
def test_the_reader_gives_lines_for_each_thread(flag, minidb):
    flags = [*flag.split(), f"--input_db={minidb}", "--num_read_threads=3", "--repeat=4"]
    lines = cli(*flags, program="db_throughput").stdout.splitlines()
    line = re.compile(LINE.pattern.replace("Iteration", r"Thread (\d{3}) iteration"))
    found = sorted(tuple(map(int, line.fullmatch(each).groups())) for each in lines)
    assert found == [(thread, index) for thread in range(3) for index in range(4)]


@pytest.mark.parametrize("flag", ["--use_reader=false", "--use_reader=0", "--repeat=10"])
def test_threads_need_the_reader(flag, minidb):
    assert iterations(flag, f"--input_db={minidb}", "--num_read_threads=3") == list(range(10))


def test_errors_leave_standard_output_empty(minidb):
    for flags, status in [([], 2), ([f"--input_db={minidb}", "--input_db_type=lmdb"], 3)]:
        done = cli(*flags, program="db_throughput")
        assert_refused(done, status)
        assert done.stdout == ""


def test_nouse_reader_and_logging_flags_are_accepted(minidb):
    flags = "--use_reader --nouse_reader --logtostderr --caffe2_log_level -1 -v=2 --v 1"
    flags += " --minloglevel=0 --noalsologtostderr --log_dir=/nowhere --colorlogtostderr=true"
    assert iterations(*flags.split(), f"--input_db={minidb}") == list(range(10))
