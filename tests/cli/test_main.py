import os
import pty
import re
from types import SimpleNamespace

import pytest

from dbthroughput import __version__
from dbthroughput.cli import program
from dbthroughput.cli.main import _COMMANDS
from dbthroughput.measure.workload import OPTIONS, flag_of
from support.commands import cli, started
from support.databases import ALL_WRITERS, ENGINES, NATIVE


def test_version_by_script_and_by_module():
    for done in (cli("--version"), cli("-m", "dbthroughput", "--version", program="python")):
        assert (done.returncode, done.stdout) == (0, f"dbthroughput {__version__}\n")


@pytest.mark.parametrize("command", _COMMANDS)
def test_help(command):
    assert f"\n  {command} " in cli("--help").stdout
    own = cli(command, "-h").stdout
    assert own.startswith(f"Usage: dbthroughput {command}")
    assert "-h, --help" in own


def test_short_help_fits_one_screen_and_long_help_has_every_option():
    short, long = (cli("run", flag).stdout for flag in ("-h", "--help"))
    assert len(short.splitlines()) <= 24
    assert ("--cache cold" in short, "--shard" in short) == (True, False)
    assert [name for name in OPTIONS if flag_of(name) not in long] == []


def test_a_plain_run_starts_one_worker_and_does_so_ahead(minidb):
    done = cli("run", minidb, "--passes", 1, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = re.findall(r"\| +([\w.]+)$", done.stderr, re.M)
    assert imported.count("dbthroughput.system.worker_main") == 1


def test_backends_lists_engines_and_versions():
    listing = cli("backends").stdout
    assert re.search(r"^leveldb +native, python .*libleveldb 1\.\d+", listing, re.M)
    assert re.search(r"^lmdb +native, python .*lmdb \d", listing, re.M)
    assert re.search(r"^minidb +native, python", listing, re.M)
    assert re.search(r"^files +python ", listing, re.M)
    assert "lacks" not in listing


def test_demo_prints_one_table_despite_a_broken_plugin(plugin, tmp_path):
    plugin("broken", "1 / 0")
    done = cli("demo", cwd=tmp_path)
    rows = re.findall(r"^(\w+) +(\w+) +[\d,]+ +[\d,.]+$", done.stdout, re.M)
    assert rows == [
        (kind, e)
        for kind in sorted([*ALL_WRITERS, "arrow", "hdf5", "numpy", "zarr"])
        for e in ENGINES
        if kind in NATIVE or e == "python"
    ]
    assert "skipped broken" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("command", "label"),
    [
        ("generate new --type minidb --records 500 --value-size 5", "Writing"),
        ("run db --order shuffle --passes 1", "Listing keys"),
        ("convert db new --to-type lmdb", "Copying"),
        ("sweep db --order shuffle --passes 1 --runs 2", "Sweeping"),
    ],
)
def test_progress_shows_on_a_terminal_and_no_color_holds(command, label, minidb, tmp_path):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm-256color", "NO_COLOR": "1"}
    with started(*command.split(), cwd=tmp_path, stderr=theirs, env=environment) as process:
        assert process.wait() == 0
    screen = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert label in screen
    assert not re.search(r"\x1b\[[\d;]*3\d[\d;]*m", screen)


def test_the_list_of_commands_cuts_no_summary_short():
    commands = cli("-h").stdout.partition("Commands:")[2]
    assert "watch" in commands
    assert "..." not in commands


def test_a_plain_run_imports_nothing_heavy(database):
    environment = {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}  # the worker inherits it
    done = cli("run", database, "--passes", 1, env=environment)
    imported = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert {"click", "ctypes"} <= imported
    assert not imported & {"rich", "pyinstrument", "numpy", "asyncio", "jinja2"}


def test_long_work_tells_its_time_left_ever_less_often(monkeypatch, capsys):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(program, "time", SimpleNamespace(monotonic=lambda: clock.now))
    advance = program.time_left_teller("Copying", 1000)
    for clock.now in range(1, 50):
        advance(clock.now)
    assert capsys.readouterr().err.splitlines() == [
        "Copying: 10 of 1,000, with about 16.5 min left",
        "Copying: 20 of 1,000, with about 16.3 min left",
        "Copying: 40 of 1,000, with about 16 min left",
    ]
