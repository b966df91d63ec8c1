import json
import os
import re
import subprocess
from itertools import pairwise

import pytest

from support.commands import (
    BIN,
    assert_refused,
    cli,
    drop_privileges,
    run_json,
    started,
    without_warnings,
)
from support.databases import crc_of, snapshot, some_records, write_lmdb, write_minidb


def test_text_has_each_interval_and_a_summary(minidb):
    done = cli("run", minidb, "--interval", "20ms", "--repeat", 3)
    assert (done.returncode, without_warnings(done.stderr)) == (0, "")
    assert done.stdout.startswith(f"{minidb}: minidb, 59.5 kB, native engine\n")
    assert re.findall(r"^ +(\d+) +\S+ m?s +[\d,]+ +[\d,.]+$", done.stdout, re.M) == ["1", "2", "3"]
    labels = re.findall(r"^([A-Z]\w+) ", done.stdout, re.M)
    assert labels == [
        "Rate",
        "Epoch",
        "Spread",
        "Read",
        "Wraps",
        "CPU",
        "Storage",
        "Memory",
        "Untimed",
        "Verified",
    ]


def test_json_follows_schema_1(kind, database):
    result = run_json(database, "--report-interval", 400, "--repeat", 5)
    assert (result["schema"], result["kind"], result["complete"]) == (1, "run", True)
    assert result["database"].keys() >= {"path", "type", "size_bytes", "records"}
    assert result["database"]["records"] == (500 if kind == "lmdb" else None)
    assert result["machine"].keys() >= {"cpu", "memory_bytes", "kernel", "python", "versions"}
    assert result["machine"]["file_system"]
    (run,) = result["runs"]
    assert run["phases"].keys() == {"open", "first_record"}
    intervals, total = run["intervals"], result["summary"]
    assert [(each["worker"], each["thread"], each["index"]) for each in intervals] == [
        (0, 0, index) for index in range(5)
    ]
    assert intervals[0]["start"] == 0
    assert all(a["start"] + a["seconds"] <= b["start"] for a, b in pairwise(intervals))
    assert total == run["summary"]
    assert (total["items"], total["bytes"], total["wraps"], total["crc32"]) == (
        2000,
        222_000,
        4,
        None,
    )
    assert total["seconds"] == pytest.approx(sum(each["seconds"] for each in intervals))
    assert total["items_per_second"] == pytest.approx(2000 / total["seconds"])


def test_warmup_counts_in_nothing_and_timing_starts_at_the_first_record(database, engine):
    flags = ["--warmup", "30ms", "--report-interval", 7, "--repeat", 1, "--checksum"]
    result = run_json(database, "--engine", engine, *flags)
    assert result["summary"]["crc32"] == crc_of(some_records()[:7])
    assert result["summary"]["wraps"] == 0
    assert result["runs"][0]["phases"]["warmup"] >= 0.03


def test_duration_is_timed_reading(minidb):
    result = run_json(minidb, "--duration", "100ms", "--interval", "40ms")
    assert result["summary"]["seconds"] >= 0.1
    assert sum(each["seconds"] for each in result["runs"][0]["intervals"][:-1]) < 0.1


@pytest.mark.parametrize("name", ["it's $(touch x) é", "-\x1b[31m\n\udcff"])
def test_the_command_repeats_the_run_in_a_shell(name, tmp_path):
    write_lmdb(tmp_path / name, [], {b"a b": some_records(), b"other": some_records()})
    flags = ["--table", "a b", "--passes", 2, "--checksum", "--warmup", "1.5ms", "--lock", "off"]
    first = run_json(f"./{name}", *flags, cwd=tmp_path)
    assert first["command"].isprintable()
    again = subprocess.check_output(
        ["bash", "-c", f"{BIN}/{first['command']} --format json"], cwd=tmp_path
    )
    assert json.loads(again)["workload"] == first["workload"]
    assert json.loads(again)["summary"]["crc32"] == crc_of(some_records() * 2)


def test_names_cannot_act_on_the_terminal(tmp_path):
    path = write_minidb(tmp_path / "a\x1b]0;title\x07\udcff", some_records())
    for arguments in ([path, "--passes", 1], [f"{path}-missing"], [path, path]):
        done = cli("run", *arguments)
        assert "\\x1b]0;title\\x07" in done.stdout + done.stderr
        assert "\x1b" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--repeat 2 --duration 1s", "--repeat and --duration"),
        ("--passes 2 --repeat 10", "--repeat and --passes"),
        ("--interval 1s --report-interval 5", "--interval and --report-interval"),
        ("--repeat 0", "--repeat"),
        ("--repeat 2M", "1,000,000"),
        ("--interval 1ms --duration 1h", "1,000,000"),
        ("--duration soon", "--duration"),
        ("--warmup -1s", "--warmup"),
        ("--engine fast", "auto, native, python"),
        ("--lock on", "--lock does not apply to minidb"),
        ("--verify-checksums", "--verify-checksums does not apply to minidb"),
        ("--table t", "--table does not apply"),
        ("--option bare", "NAME=VALUE"),
        ("--profiler py-spy", "needs --profile"),
        ("--profile p.svg --profiler pyinstrument", "py-spy can"),
        ("--profile p.html --profiler py-spy", "pyinstrument can"),
        ("--output r.tsv", ".tsv"),
        ("--template {type} --format csv", "contradict"),
        ("--output template:r", "needs --template"),
        ("--min-rate 0", "--min-rate"),
        ("--runs 2 --profile p.txt", "--runs"),
        ("--output yaml:r", "yaml"),
        ("--output r --profile r", "two outputs"),
        ("--output missing/r.json", "No such file"),
        ("--output .", "folder"),
        ("--checksum --workers 2", "single reader, so it contradicts --workers 2"),
        ("--checksum --threads 2", "--threads 2"),
        ("--cache cold --warmup 1s", "--cache cold and --warmup"),
        ("--workers 257", "--workers: 257 is not between 1 and 256"),
        ("--workers 100 --threads 100", "--workers 100 --threads 100"),
        ("--shard 3/3", "--shard"),
        ("--shard 3", "I/N"),
        ("--limit 0", "--limit"),
        ("--order backwards", "--order"),
        ("--no-such-flag", "--no-such-flag"),
    ],
)
def test_wrong_usage(flags, fragment, minidb, tmp_path):
    done = cli("run", minidb, *flags.split(), cwd=tmp_path)
    assert_refused(done, 2, fragment)
    assert done.stdout == ""
    assert list(tmp_path.iterdir()) == [minidb]


def test_outputs_in_several_formats(minidb, tmp_path):
    (tmp_path / "link").symlink_to("target")
    names = ["r.json", "r.txt", "text:t.json", "at-12:30.json", "link"]
    flags = [word for name in names for word in ("--output", name)]
    done = cli("run", minidb, "--passes", 1, *flags, cwd=tmp_path)
    for name in ("r.txt", "t.json"):
        assert (tmp_path / name).read_text() == done.stdout + done.stderr
    for name in ("r.json", "at-12:30.json", "target"):
        assert json.loads((tmp_path / name).read_text())["summary"]["items"] == 500
    assert len(list(tmp_path.iterdir())) == 7


def test_a_pipe_is_written_to_and_not_replaced(minidb, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with started("run", minidb, "--passes", 1, "--output", tmp_path / "pipe") as process:
        assert json.loads((tmp_path / "pipe").read_text())["complete"]
        assert process.wait() == 0
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("flag", ["--output", "--profile"])
def test_a_destination_in_the_database_is_refused(flag, database, tmp_path):
    inner = database if database.is_file() else max(database.glob("*.[lm]db"))
    (tmp_path / "soft").symlink_to(inner)
    (tmp_path / "alias").symlink_to(database)
    before = snapshot(tmp_path)
    for destination in (inner, tmp_path / "soft", tmp_path / "alias/new.json"):
        assert_refused(cli("run", database, flag, destination), 2, "part of the database")
    assert snapshot(tmp_path) == before


def test_lmdb_is_protected_when_named_by_its_file(tmp_path):
    folder = write_lmdb(tmp_path / "folder", some_records())
    single = write_lmdb(tmp_path / "single", some_records(), subdir=False)
    for path, destination in [(folder / "data.mdb", folder / "r.json"), (single, f"{single}-lock")]:
        assert_refused(cli("run", path, "--output", destination), 2, "part of the database")
    assert cli("run", single, "--passes", 1, "--output", tmp_path / "r.json").returncode == 0


def test_an_unwritable_destination_is_refused_before_the_run(minidb, tmp_path):
    (tmp_path / "locked").mkdir(0o555)
    done = cli("run", minidb, "--output", tmp_path / "locked/r.json", preexec_fn=drop_privileges)
    assert_refused(done, 2, "Permission denied")
    assert done.stdout == ""


def test_a_failed_run_keeps_an_earlier_result_file(minidb, tmp_path):
    (tmp_path / "r.json").write_text("earlier")
    minidb.write_bytes(minidb.read_bytes()[:-1])
    assert_refused(cli("run", minidb, "--output", tmp_path / "r.json"), 3, "truncated")
    assert (tmp_path / "r.json").read_text() == "earlier"


def test_a_full_disk_fails_one_output_and_loses_no_other(minidb, tmp_path):
    done = cli(
        "run", minidb, "--passes", 1, "--output", tmp_path / "r.json", "--output", "/dev/full"
    )
    assert done.returncode == 3
    assert "No space left" in done.stderr
    assert json.loads((tmp_path / "r.json").read_text())["complete"]


def test_several_prefixes_select_their_union_and_are_repeated(minidb, tmp_path):
    flags = ["--prefix", "key0000001", "--prefix", "key000003"]
    result = run_json(minidb, *flags, "--passes", 1, "--output", tmp_path / "r.json")
    assert result["summary"]["items"] == 110
    assert " ".join(flags) in result["command"]
    assert "key0000001 key000003" in cli("report", tmp_path / "r.json", "--format", "csv").stdout
    assert run_json(minidb, *flags[:2], "--passes", 1)["workload"]["prefix"] == ["key0000001"]


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
@pytest.mark.parametrize(
    ("flags", "status"), [("--passes 1", 0), ("--nosuch", 2), ("--type lmdb", 3)]
)
def test_a_broken_standard_error_changes_no_status(redirection, flags, status, minidb):
    command = f"{BIN}/dbthroughput run {minidb} {flags} {redirection}"
    assert subprocess.run(["bash", "-c", command], stdout=subprocess.DEVNULL).returncode == status
