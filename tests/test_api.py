import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import dbthroughput
from support.commands import cli, run_json


def test_every_public_name_resolves_and_importing_loads_no_engine():
    assert all(hasattr(dbthroughput, name) for name in dbthroughput.__all__)
    code = "import sys, dbthroughput; print(*sys.modules)"
    assert not {"click", "lmdb", "plyvel"} & set(cli("-c", code, program="python").stdout.split())


def test_a_result_mirrors_the_result_file(minidb):
    result = dbthroughput.run(minidb, passes=2, interval=0.5, warmup="1ms")
    assert isinstance(result, dbthroughput.Result)
    document = result.to_dict()
    assert json.loads(json.dumps(document)) == document
    printed = run_json(minidb, "--passes", 2, "--interval", "500ms", "--warmup", "0.001")
    assert document.keys() == printed.keys()
    for part in ("command", "database", "workload", "machine"):
        assert document[part] == printed[part]


@pytest.mark.fresh_workers
def test_run_works_from_an_unguarded_script_and_from_threads(minidb, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import dbthroughput\nprint(dbthroughput.run({str(minidb)!r}, passes=1).summary.items)"
    )
    assert cli(script, program="python").stdout == "500\n"
    with ThreadPoolExecutor() as pool:
        results = pool.map(lambda passes: dbthroughput.run(minidb, passes=passes), [1, 2])
    assert [result.summary.items for result in results] == [500, 1000]


@pytest.mark.parametrize(
    "options",
    [{"pases": 1}, {"passes": 1.5}, {"duration": float("nan")}, {"checksum": "no"}, {"table": 3}],
    ids=str,
)
def test_wrong_options(options, minidb):
    with pytest.raises(dbthroughput.UsageError, match=next(iter(options))):
        dbthroughput.run(minidb, **options)


def test_open_db_takes_no_options_of_a_run(minidb):
    with pytest.raises(dbthroughput.UsageError, match="passes"):
        dbthroughput.open_db(minidb, passes=1)


def test_an_error_has_its_path_and_survives_pickling(tmp_path):
    with pytest.raises(dbthroughput.DatabaseError) as caught:
        dbthroughput.open_db(tmp_path / "missing")
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.path, copy.cause) == (str(tmp_path / "missing"), "no such file or folder")
