"""Code from a git revision, and what a result records of its making."""

import json
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

import pytest
from msgspec.structs import replace

from dbthroughput import run
from support.commands import assert_refused, cli, run_json
from support.databases import snapshot, some_records, write_lmdb
from support.results import result_of, save

TRAIN = """
import subprocess, sys
from package.sizes import SIZE
def loader(path):
    return [["a"] * SIZE]
def decode(value):
    return 0 if SIZE == 1 else None
def spawning(path):
    code = "from package.sizes import SIZE; print(SIZE)"
    return [["a"] * int(subprocess.check_output([sys.executable, "-B", "-c", code], cwd="/"))]
def newer(path):
    import package.extra
"""


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *identity, *words], text=True).strip()


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch, add_site):
    """Its batches have 1 sample at the tag `old`, 2 at `main`, and 3 in the working tree."""
    (package := tmp_path / "repository/src/package").mkdir(parents=True)
    monkeypatch.chdir(root := package.parents[1])
    add_site(package.parent)
    write_lmdb(tmp_path / "db", some_records(5))
    (root / "train.py").write_text(TRAIN)
    (root / ".gitattributes").write_text("*.py export-ignore")
    (package / "__init__.py").touch()
    git("init", "--quiet", "--initial-branch=main")
    for size, tag in [(1, "old"), (2, "new")]:
        (package / "sizes.py").write_text(f"SIZE = {size}")
        git("add", ".")
        git("commit", "--quiet", "--message", tag)
        git("tag", tag)
    (package / "sizes.py").write_text("SIZE = 3")
    (package / "extra.py").touch()
    return root


@pytest.mark.parametrize("loader", ["train.py:loader", "train:loader", "train:spawning"])
def test_the_code_and_its_imports_come_from_the_revision_and_nothing_is_touched(loader, repository):
    before = snapshot(repository)
    results = [run("../db", loader=loader, rev=rev, passes=1) for rev in ("old", "main", None)]
    assert snapshot(repository) == before
    assert [each.summary.items for each in results] == [1, 2, 3]
    assert [(each.commit, each.commit_modified) for each in results] == [
        (git("rev-parse", name), is_modified)
        for name, is_modified in [("old", False), ("main", False), ("main", True)]
    ]
    assert results[0].code == {"loader": f"{repository}/train.py at {results[0].commit[:10]}"}


def test_a_file_need_not_be_in_the_working_tree_nor_we_in_the_repository(repository, tmp_path):
    (repository / "train.py").unlink()
    flags = ["db", "--decode", "repository/train.py:decode", "--rev", "old", "--passes", 1]
    assert run_json(*flags, cwd=tmp_path)["summary"]["items"] == 5


@pytest.mark.fresh_workers
def test_an_editable_install_that_uses_a_finder_is_redirected_too(
    repository, tmp_path, monkeypatch
):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(
        "import sys, importlib.machinery as m\n"
        "class Finder:\n"
        "    def find_spec(name, path, target=None):\n"
        f"        folders = [] if path else [{str(repository / 'src')!r}]\n"
        "        return m.PathFinder.find_spec(name, folders)\n"
        "sys.meta_path.append(Finder)\n"
    )
    monkeypatch.setattr("sys.path", [str(site), *sys.path[1:]])
    assert [
        run("../db", loader="train:loader", rev=x, passes=1).summary.items for x in ("old", None)
    ] == [1, 3]


def test_a_module_that_the_revision_lacks_does_not_leak_in():
    done = cli("run", "../db", "--loader", "train:newer", "--rev", "old")
    assert (done.returncode, "package.extra" in done.stderr.splitlines()[-1]) == (3, True)


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--loader train:loader --rev nosuch", "has no commit 'nosuch'"),
        ("--loader train:loader --rev=--all", "has no commit '--all'"),
        ("--loader src/package/extra.py:f --rev old", "no file src/package/extra.py in the commit"),
        ("--loader /outside.py:f --rev old", "not a git repository"),
        ("--decode builtins:len --rev old", "none of your code comes from"),
        ("--decode auto --rev old", "--rev needs code of yours"),
    ],
)
def test_wrong_usage(flags, fragment):
    assert_refused(cli("run", "../db", *flags.split()), 2, fragment)


def test_a_sweep_of_revisions_is_a_history():
    flags = ["--loader", "train:loader", "--vary", "rev=old,new", "--runs", 1, "--passes", 1]
    rows = [line.split()[:3] for line in cli("sweep", "../db", *flags).stdout.splitlines()]
    assert rows[-2:] == [[str(n), x, git("rev-parse", x)[:10]] for n, x in [(1, "old"), (2, "new")]]


def test_a_result_says_when_and_under_what_load_it_was_made():
    result = run("../db", passes=1, label="=nightly")
    made = datetime.strptime(result.created, "%Y-%m-%dT%H:%M:%S%z")
    assert 0 <= (datetime.now(timezone.utc) - made).total_seconds() < 100
    assert (result.load_average >= 0, result.commit, result.workload.label) == (
        True,
        None,
        "=nightly",
    )


def test_a_report_of_several_runs_names_them_and_shows_their_trend(tmp_path):
    made = [
        (300, "2026-03-01T00:00:00Z", None, None),
        (100, "2026-01-01T00:00:00Z", "<b>first", None),
        (150, "2026-02-01T00:00:00Z", None, "abcdef0123456789"),
    ]
    files = [
        save(
            tmp_path / f"{rate}.json",
            replace(result_of([rate], label=label), created=date, commit=commit),
        )
        for rate, date, label, commit in made
    ]
    lines = cli("report", *files).stdout.splitlines()
    assert "from 100 to 300 items/s (+200.0%) over 3 results" in lines[0]
    assert [line.split()[1] for line in lines[3:6]] == ["<b>first", "abcdef0123", "2026-03-01"]
    page = cli("report", *files, "--format", "html").stdout
    assert ("Items a second by row" in page, "<b>first" in page) == (True, False)
    assert ("█" in lines[3], "█" in page) == (True, False)
    measures = json.loads(cli("report", *files, "--format", "bencher").stdout).values()
    assert [each["throughput"] for each in measures] == [
        {"value": pytest.approx(x)} for x in (300, 100, 150)
    ]


def test_one_commit_on_both_sides_is_refused_and_equal_code_in_two_is_not():
    git("checkout", "--quiet", ".")
    flags = ["../db", "../db", "--loader", "train.py:loader", "--passes", 1, "--pairs", 6]
    flags += ["--baseline-args", "--rev new"]
    assert_refused(cli("compare", *flags), 2, "--rev cannot take effect")
    git("commit", "--quiet", "--allow-empty", "--message", "same code")
    assert cli("compare", *flags, "--tolerance", "90%").returncode == 0


def test_a_package_that_comes_from_an_installed_copy_is_refused():
    Path("src/msgspec").mkdir()
    Path("src/msgspec/__init__.py").touch()
    git("add", ".")
    git("commit", "--quiet", "--message", "our own package, which is also installed")
    Path("src/msgspec/__init__.py").unlink()
    done = cli("run", "../db", "--loader", "train.py:loader", "--rev", "main")
    assert_refused(done, 2, "msgspec is imported from an installed copy")
