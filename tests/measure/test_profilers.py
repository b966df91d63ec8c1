import json
import pstats
import signal
from xml.etree import ElementTree

import pytest

from dbthroughput import run
from support.commands import assert_refused, cli, run_json, started, warning_codes
from support.databases import WRITERS, some_records


def speedscope_names(file):
    return " ".join(frame["name"] for frame in json.loads(file.read_text())["shared"]["frames"])


def text_of(file):
    return file.read_text()


READERS = {
    "p.txt": text_of,
    "p.anything": text_of,
    "p.html": text_of,
    "p.speedscope.json": speedscope_names,
    "p.pstats": lambda file: " ".join(name for *_, name in pstats.Stats(str(file)).stats),
}


@pytest.mark.parametrize("name", READERS)
def test_pyinstrument_formats(name, minidb, tmp_path):
    result = run_json(minidb, "--duration", "300ms", "--profile", tmp_path / name)
    assert (result["workload"]["engine"], warning_codes(result)) == ("python", ["profiled"])
    assert "parse_records" in READERS[name](tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"<!DOCTYPE") == name.endswith(".html")


@pytest.mark.parametrize(
    ("kind", "name", "flags", "function"),
    [
        ("lmdb", "p.svg", [], "mdb_cursor_next"),
        ("leveldb", "p.speedscope.json", ["--profiler", "py-spy"], "leveldb::"),
    ],
)
def test_py_spy_shows_the_engine(kind, name, flags, function, tmp_path):
    path, file = WRITERS[kind](tmp_path / "db", some_records(20_000)), tmp_path / name
    result = run_json(path, "--duration", "2s", "--profile", file, *flags)
    assert (result["workload"]["engine"], warning_codes(result)) == ("native", ["profiled"])
    if name.endswith(".svg"):
        assert function in "".join(ElementTree.parse(file).getroot().itertext())
    else:
        assert function in speedscope_names(file)


@pytest.mark.parametrize("profiler", ["pyinstrument", "py-spy"])
def test_only_the_timed_loop_is_profiled_and_waiting_shows(profiler, plugin, minidb, tmp_path):
    plugin(
        "slow",
        """
        def while_opening(): time.sleep(0.3)
        def while_warming(): time.sleep(0.3)
        def while_timed(): time.sleep(0.01)

        class Plugin(Backend):
            steps = iter([while_warming] * 2)
            def open(self): while_opening()
            def open_cursor(self, table): return Cursor.over(self.records)
            def records(self):
                while True:
                    next(self.steps, while_timed)()
                    yield b"k", b"v"
        """,
    )
    file = tmp_path / "p.txt"
    run(minidb, type="slow", warmup="1ms", duration=1, profile=file, profiler=profiler)
    assert "while_timed" in file.read_text()
    assert "while_opening" not in file.read_text()
    assert "while_warming" not in file.read_text()


@pytest.mark.parametrize(
    ("name", "profiler"),
    [
        *((name, "pyinstrument") for name in READERS),
        ("p.svg", "py-spy"),
        ("p.speedscope.json", "py-spy"),
    ],
)
def test_a_run_too_short_to_sample_still_succeeds(name, profiler, minidb, tmp_path):
    result = run(minidb, report_interval=1, repeat=1, profile=tmp_path / name, profiler=profiler)
    assert result.summary.items == 1
    assert (tmp_path / name).stat().st_size > 0


@pytest.mark.parametrize("profiler", ["pyinstrument", "py-spy"])
def test_an_interrupted_run_keeps_its_profile(profiler, minidb, tmp_path):
    flags = ["--duration", "1m", "--profile", tmp_path / "p", "--profiler", profiler]
    with started("run", minidb, *flags) as process:
        for _ in range(6):
            process.stdout.readline()
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert "timed_loop" in (tmp_path / "p").read_text()


def test_a_profile_covers_worker_0_and_says_so(minidb, tmp_path):
    result = run(minidb, workers=2, duration="200ms", profile=tmp_path / "p.txt")
    assert "only worker 0" in result.warnings[0].message
    assert "parse_records" in (tmp_path / "p.txt").read_text()


def test_pyinstrument_leaves_out_the_pauses_of_a_cold_run(minidb, tmp_path):
    run(minidb, cache="cold", duration="30ms", profile=tmp_path / "p.txt")
    assert "read_records" in (tmp_path / "p.txt").read_text()
    assert "reopen" not in (tmp_path / "p.txt").read_text()


def test_a_failure_under_py_spy_is_still_a_failure(minidb, tmp_path):
    minidb.write_bytes(minidb.read_bytes()[:-1])
    assert_refused(cli("run", minidb, "--profile", tmp_path / "p.svg"), 3, "truncated")
    assert not (tmp_path / "p.svg").exists()
