import json
import os
import shlex

import pytest

from dbthroughput import DatabaseError, open_db, run
from support.commands import assert_refused, cli, run_json, warning_codes
from support.databases import NATIVE, crc_of, write_lmdb, write_zip

STEPPING = """
    print("noise on import")

    class Steps(Cursor):
        at = 0
        def valid(self): return self.at < 3
        def key(self): return b"%d" % self.at
        def value(self): print("noise"); return b"v"
        def next(self): self.at += 1
        def seek_to_first(self): self.at = 0

    class Plugin(Backend):
        def open_cursor(self, table): return Steps()
"""


def generating(*statements):
    body = "; ".join(statements)
    return f"""
    def records():
        {body}

    class Plugin(Backend):
        def open_cursor(self, table): return Cursor.over(records)
    """


def test_the_example_installs_and_runs(installed_example, add_site, tmp_path):
    add_site(installed_example)
    records = [(b"a.jpg", b"image"), (b"a.txt", b"label"), (b"b.jpg", b"image")]
    path = write_zip(tmp_path / "data.zip", records)
    result = run_json(path, "--option", "suffix=.jpg", "--passes", 1, "--checksum")
    assert result["summary"]["crc32"] == crc_of(records[::2])
    assert "--type zip --engine python --option suffix=.jpg" in result["command"]
    assert warning_codes(result) == ["checksum"]
    assert "zip option suffix=TEXT" in cli("backends").stdout
    assert_refused(cli("run", path, "--option", "colour=red"), 2, "colour", "suffix")
    assert_refused(cli("run", path, "--engine", "native"), 2, "no native cursor")
    assert_refused(
        cli("generate", tmp_path / "new", "--type", "zip", "--records", 1, "--value-size", 1),
        2,
        "cannot write",
    )


def test_a_stepping_cursor_is_enough_and_its_prints_stay_out_of_results(plugin, minidb):
    plugin("steps", STEPPING)
    done = cli("run", minidb, "--type", "steps", "--passes", 2, "--checksum", "--format", "json")
    assert json.loads(done.stdout)["summary"]["crc32"] == crc_of([(b"0v1v2v", b"")] * 2)
    assert "noise" in done.stderr


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import no_such_library", "no_such_library"),
        ("sys.exit('giving up')", "giving up"),
        ("def broken(:", "SyntaxError"),
        ("Plugin = 42", "not a subclass"),
    ],
)
def test_a_broken_plugin_stops_no_other(source, cause, plugin, minidb):
    plugin("broken", source)
    assert run(minidb, passes=1).summary.items == 500
    listing = cli("backends")
    assert listing.returncode == 0
    assert cause in listing.stdout
    assert listing.stdout.count("native, python") == len(NATIVE)
    assert_refused(cli("run", minidb, "--type", "broken"), 3, cause)


def test_a_failing_detector_does_not_hide_a_later_one(
    plugin, installed_example, add_site, tmp_path
):
    plugin("aaa", STEPPING + "        @classmethod\n        def detect(cls, path): 1 / 0")
    add_site(installed_example)
    assert run(write_zip(tmp_path / "db", [(b"k", b"v")]), passes=1).database.type == "zip"


def test_a_plugin_replaces_a_built_in_backend_by_its_name(plugin, minidb):
    plugin(
        "minidb",
        "class Plugin(Backend): open_cursor = lambda *_: Cursor.over(lambda: [(b'', b'')])",
    )
    assert run(minidb, type="minidb", passes=1).summary.items == 1


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("raise KeyError('lost')", "KeyError: 'lost'"),
        ("yield 'text', b'v'", "must give bytes"),
        ("os._exit(0)", "exited with status 0 before it had finished"),
        ("os.abort()", "SIGABRT"),
        ("os.kill(os.getpid(), 15)", "SIGTERM"),
    ],
)
def test_a_failure_while_reading_gives_no_rate(statement, cause, plugin, minidb):
    plugin("failing", generating("yield b'k', b'v'", statement))
    assert_refused(cli("run", minidb, "--type", "failing"), 3, minidb, cause)


def test_a_forked_helper_cannot_hide_the_death_of_the_worker(plugin, minidb):
    plugin(
        "forking",
        """
        class Plugin(Backend):
            def open_cursor(self, table):
                if not os.fork():
                    while os.path.exists(os.environ["TMPDIR"]):
                        time.sleep(0.01)
                os._exit(7)
        """,
    )
    assert_refused(cli("run", minidb, "--type", "forking"), 3, "status 7")


def test_a_cursor_that_cannot_start_over_does_not_hang(plugin, minidb):
    plugin(
        "once",
        "once = iter([(b'k', b'v')] * 5)\n" + generating("return once").replace("\n    ", "\n"),
    )
    with pytest.raises(DatabaseError, match="no records after starting over"):
        run(minidb, type="once")


def test_an_error_is_not_later_taken_for_the_end(plugin, minidb):
    plugin("failing", generating("yield b'k', b'v'", "raise OSError(5, 'Input/output error')"))
    with open_db(minidb, type="failing") as database, database.cursor() as cursor:
        for read in (lambda: list(cursor), cursor.valid, lambda: list(cursor)):
            with pytest.raises(DatabaseError, match="Input/output error"):
                read()


@pytest.mark.fresh_workers
def test_without_the_c_symbols_auto_warns_and_native_fails(add_site, tmp_path):
    path = write_lmdb(tmp_path / "db", [(b"k", b"v")])
    # Stands in for a build of the binding that exports nothing.
    (tmp_path / "sitecustomize.py").write_text(
        "import lmdb, _ctypes\nlmdb.cpython.__file__ = getattr(_ctypes, '__file__', None)"
    )
    add_site(tmp_path)
    result = run_json(path, "--passes", 1)
    assert (result["workload"]["engine"], warning_codes(result)) == (
        "python",
        ["native-unavailable"],
    )
    assert_refused(cli("run", path, "--engine", "native"), 3, "does not export", "--engine python")
    assert "lmdb lacks the native engine" in cli("backends", env=os.environ).stdout


@pytest.mark.parametrize(
    "flags",
    ["", "--lock auto --readahead on --option verify_checksums=off", "--option lock=shared"],
)
def test_a_printed_command_repeats_what_overrides_a_plugins_defaults(flags, plugin, minidb):
    source = """
    class Plugin(Backend):
        defaults = {"lock": "off", "readahead": "off", "verify_checksums": "on"}
        known_options = {name: BackendOption(default=value) for name, value in defaults.items()}
        def open_cursor(self, table):
            return Cursor.over(lambda: [(b"k", repr(self.options).encode())])
    """
    plugin("own", source)
    first = run_json(minidb, "--type", "own", "--passes", 1, "--checksum", *flags.split())
    again = run_json(*shlex.split(first["command"])[2:])
    assert again["summary"]["crc32"] == first["summary"]["crc32"]


@pytest.mark.parametrize("ending", ["raise KeyError", "os.abort()"])
def test_a_failure_shows_the_warnings_so_far(ending, plugin, minidb, tmp_path):
    plugin("doubtful", STEPPING + f"        def open(self): self.warn('odd', 'A cause.'); {ending}")
    for words in (
        ["run"],
        ["inspect"],
        ["sweep"],
        ["convert", tmp_path / "c", "--to-type", "lmdb"],
    ):
        done = cli(words[0], minidb, *words[1:], "--type", "doubtful")
        assert_refused(done, 3, "warning [odd]", "A cause.")
