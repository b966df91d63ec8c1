import json
import os
import shlex
import signal
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput.system.shell import shell_command, split_command
from support.commands import all_warning_codes, assert_refused, cli, run_json, started, wait_until
from support.databases import snapshot, some_records, write_leveldb, write_lmdb

QUICK = ["--passes", 1, "--runs", 1]
NOTING = """
    class Plugin(Backend):
        known_options = {"name": BackendOption(default="")}

        def open_cursor(self, table):
            with open(f"{self.path}.log", "a") as log:
                log.write(self.options["name"])
            time.sleep(60 * (self.options["name"] == "z"))
            return Cursor.over(lambda: [(b"k", b"v")])
"""


def sweep_json(*arguments, status=0, **settings):
    done = cli("sweep", *arguments, "--format", "json", **settings)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout)


def test_every_combination_runs_on_every_path_that_can_take_it(tmp_path):
    write_lmdb(tmp_path / "a", some_records())
    write_leveldb(tmp_path / "b", some_records())
    before = snapshot(tmp_path)
    vary = ["--vary", "limit=10,20", "--vary", "readahead=on,off"]
    sweep = sweep_json("a", "b", *vary, *QUICK, cwd=tmp_path)
    assert [(case["name"], case["summary"]["items"]) for case in sweep["cases"]] == [
        (f"a --limit {limit} --readahead {state}", limit)
        for limit in (10, 20)
        for state in ("on", "off")
    ]
    assert [each["reason"] for each in sweep["skipped"]] == [
        "--readahead does not apply to leveldb"
    ] * 4
    ranked = [sweep["cases"][place["case"]] for place in sweep["ranking"]]
    assert ranked == sorted(ranked, key=lambda case: -case["summary"]["items_per_second"])
    assert sweep["fastest"] == ranked[0]["name"]
    assert "few-runs" in all_warning_codes(sweep)
    assert snapshot(tmp_path) == before


def test_by_default_there_are_five_short_runs(minidb):
    (case,) = sweep_json(minidb)["cases"]
    assert [len(run["intervals"]) for run in case["runs"]] == [4] * 5
    assert case["workload"]["interval"] == 0.1


def test_the_order_rotates(plugin, minidb):
    plugin("noting", NOTING)
    sweep_json(
        minidb,
        "--type",
        "noting",
        "--vary",
        "option=name=a,name=b,name=c",
        "--passes",
        1,
        "--runs",
        3,
    )
    opened = minidb.with_suffix(".log").read_text()
    assert opened[::2] == "abcbcacab"  # a worker opens two cursors


def test_a_failing_case_loses_no_other(minidb, tmp_path):
    (tmp_path / "cut").write_bytes(minidb.read_bytes()[:-1])
    cases = sweep_json("cut", "missing", "db", *QUICK, status=3, cwd=tmp_path)["cases"]
    assert "truncated" in cases[0]["error"]
    assert "no such file" in cases[1]["error"]
    assert cases[1]["command"].startswith("dbthroughput run missing")
    assert cases[2]["summary"]["items"] == 500


def test_finished_runs_survive_an_interrupt(plugin, minidb, tmp_path):
    plugin("noting", NOTING)
    log, file = minidb.with_suffix(".log"), tmp_path / "sweep.json"
    flags = ["--type", "noting", "--vary", "option=name=a,name=z", "--passes", 1, "--output", file]
    with started("sweep", minidb, *flags) as process:
        wait_until(lambda: log.exists() and "z" in log.read_text())
        process.send_signal(signal.SIGINT)
        assert "only 1 of 5 runs" in process.communicate()[0]
    assert process.returncode == 130
    sweep = json.loads(file.read_text())
    assert (sweep["complete"], len(sweep["cases"][0]["runs"])) == (False, 1)
    assert "interrupted" in sweep["cases"][1]["error"]


def test_a_file_of_cases_takes_printed_commands_and_any_editors_habits(tmp_path):
    odd = "it's #1 é"
    for name in (odd, "run", "a#b"):
        write_lmdb(tmp_path / name, some_records())
    printed = run_json(odd, "--passes", 2, "--prefix", "key0", "--cache", "warm", cwd=tmp_path)[
        "command"
    ]
    lines = ["# cases", "", f"  {printed}  # pasted", "run a#b --limit 7", "\t", "--limit=3 run"]
    (tmp_path / "cases").write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    cases = sweep_json("--cases", "cases", *QUICK, cwd=tmp_path)["cases"]
    assert [(case["database"]["path"], case["summary"]["items"]) for case in cases] == [
        (odd, 1000),
        ("a#b", 7),
        ("run", 3),
    ]
    assert cases[0]["command"] == printed


@given(st.lists(st.binary(max_size=8).map(lambda word: word.replace(b"\0", b"~"))))
def test_a_quoted_line_splits_into_the_same_words(words):
    words = [word.decode(errors="surrogateescape") for word in words]
    assert split_command(shlex.join(words)) == words


def test_a_shell_reads_a_printed_command_as_the_same_words():
    words = ["it's", "\x1b[31m\n", "\udcff", "$HOME", ""]
    command = shell_command(["printf", "%s\\0", *words])
    assert command.isprintable()
    assert subprocess.check_output(["bash", "-c", command]).split(b"\0")[:-1] == [
        *map(os.fsencode, words)
    ]


@pytest.mark.parametrize(
    ("line", "fragment"),
    [
        ("db --workers many", "--workers"),
        ("db --wrkers 2", "--wrkers is not a workload option"),
        ("db --prefix 'open", "not closed"),
        ("db --prefix $'a'", "are not read here"),
        ("--workers 2", "one path"),
        ("db other", "one path"),
        ("db --type nope", "unknown database type"),
        ("db --checksum", "run alone"),
        ("mpiexec -n 2 dbthroughput run db --mpi", "run alone"),
        ("db --python ./missing", "--python"),
        ("db --cache cold --warmup 1s", "contradict"),
    ],
)
def test_a_bad_line_is_named_before_anything_runs(line, fragment, plugin, minidb, tmp_path):
    plugin("noting", NOTING)
    (tmp_path / "cases").write_text(f"db --type noting\n\n{line}\n")
    assert_refused(cli("sweep", "--cases", "cases", cwd=tmp_path), 2, "cases, line 3", fragment)
    assert not minidb.with_suffix(".log").exists()


@pytest.mark.parametrize(
    ("arguments", "fragment"),
    [
        ("", "give a PATH"),
        ("db --vary workers", "NAME=VALUE"),
        ("db --vary wrkers=1", "no option 'wrkers'"),
        ("db --vary workers=1,,2", "--vary: --workers"),
        ("db --vary latency=on,maybe", "on or off"),
        ("db --vary workers=1 --workers 2", "given twice"),
        ("db --vary checksum=on", "run alone"),
        ("db --vary lock=on,off", "every case was skipped"),
        ("db missing --output db", "part of the database"),
        (f"db --vary seed={'1,' * 99}1 --vary limit={'1,' * 99}1", "limit is 1,000"),
    ],
    ids=range(10),
)
def test_wrong_usage(arguments, fragment, minidb, tmp_path):
    assert_refused(cli("sweep", *arguments.split(), cwd=tmp_path), 2, fragment)
