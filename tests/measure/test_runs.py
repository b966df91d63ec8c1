import json
import os
import re
import shutil
import site
import sys
import venv
from pathlib import Path

import pytest
from msgspec.structs import replace

import dbthroughput
from dbthroughput.analysis.comparison import Terms, judge
from dbthroughput.analysis.saved import load_documents
from support.commands import all_warning_codes, assert_refused, cli, run_json
from support.databases import crc_of, some_records


def test_runs_are_fresh_and_the_summary_pools_them(minidb):
    result = dbthroughput.run(minidb, runs=3, passes=2, latency=True, checksum=True)
    parts, total = [run.summary for run in result.runs], result.summary
    assert [part.items for part in parts] == [1000] * 3
    assert (total.items, total.wraps, total.crc32) == (3000, 6, crc_of(some_records() * 2))
    assert total.items_per_second == pytest.approx(3000 / sum(part.seconds for part in parts))
    assert total.latency.max == max(part.latency.max for part in parts)
    assert all("open" in run.phases for run in result.runs)


def test_keys_are_listed_once_for_all_runs(minidb):
    result = dbthroughput.run(minidb, runs=2, passes=1, order="shuffle", workers=2)
    assert ["list_keys" in run.phases for run in result.runs] == [True, False]
    assert [(run.summary.items, run.summary.selected_records) for run in result.runs] == [
        (500, 500)
    ] * 2


@pytest.mark.parametrize(("rate", "status"), [("0.5", 0), ("1000G", 1)])
def test_min_rate_is_a_gate_that_still_reports(rate, status, minidb):
    done = cli("run", minidb, "--passes", 1, "--min-rate", rate, "--format", "json")
    assert done.returncode == status
    assert json.loads(done.stdout)["gate"]["passed"] == (status == 0)
    assert ("is below --min-rate 1,000,000,000,000" in done.stderr) == (status == 1)


@pytest.fixture
def environment(tmp_path):
    """Another environment's Python, and its empty folder of packages."""
    venv.create(tmp_path / "env", symlinks=True)
    return tmp_path / "env/bin/python", next((tmp_path / "env/lib").glob("*/site-packages"))


def install(packages):
    shutil.copytree(Path(dbthroughput.__file__).parent, packages / "dbthroughput")
    (packages / "ours.pth").write_text(f"{site.getsitepackages()[0]}\n")


def test_workers_use_the_other_environments_packages(environment, database, tmp_path):
    _, packages = environment
    install(packages)
    (packages / "mark.pth").write_text("import sys; sys.version = '9.9.9 marked'\n")
    result = run_json(database, "--passes", 1, "--python", "env/bin/python", cwd=tmp_path)
    assert (result["machine"]["python"], result["summary"]["items"]) == ("9.9.9", 500)
    assert "--python env/bin/python" in result["command"]


def test_another_version_is_refused_naming_both(environment, minidb):
    python, packages = environment
    assert_refused(cli("run", minidb, "--python", python), 2, "cannot import dbthroughput")
    (packages / "dbthroughput.py").write_text("__version__ = '7.0'")
    assert_refused(cli("run", minidb, "--python", python), 2, "7.0", dbthroughput.__version__)


def test_what_is_no_python_is_refused(minidb):
    assert_refused(cli("run", minidb, "--python", "true"), 2, "does not seem to be a Python")
    assert_refused(cli("run", minidb, "--python", f"{sys.executable}-no"), 2, "cannot start")


def test_each_side_runs_its_own_code_and_the_comparison_shows_it(environment, minidb, tmp_path):
    python, packages = environment
    install(packages)
    for folder in (tmp_path, packages):
        (folder / "mine.py").write_text("def decode(value): return 1")
    flags = ["--decode", "mine:decode", "--pairs", 6, "--warmup", "1ms", "--output", "c.json"]
    flags += ["--baseline-args", f"--python {python}"]
    settings = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": "."}}
    text = cli("compare", minidb, minidb, *flags, **settings).stdout
    assert re.search(f"Baseline decode +{packages}/mine.py", text)
    assert re.search(f"Candidate decode +{tmp_path}/mine.py", text)
    baseline, candidate = (
        getattr(*load_documents(tmp_path / "c.json"), x) for x in ("baseline", "candidate")
    )
    same = judge(baseline, replace(candidate, code=baseline.code), "turns", Terms(), "")
    assert "same-code" in all_warning_codes(same)
