"""What a consumer gets of nested samples, and which records are left out."""

import json
import pickle
import textwrap
import zlib

import numpy as np
import pytest

from dbthroughput import run
from dbthroughput.records.batches import collate
from dbthroughput.records.bookkeeping import KEYS
from support.commands import assert_refused, cli, run_json, warning_codes
from support.databases import ALL_WRITERS, write_lmdb
from support.wire import assert_same, image_file, pixels

A, B, LONG = np.arange(2), np.arange(2) + 2, np.arange(3)
AB, THING = np.stack([A, B]), object()
USER_CODE = """
    import pickle
    def keep(*arguments):
        with open("batches", "ab") as file:
            pickle.dump(arguments, file)
    def odd(value):
        return number if (number := int(value)) % 2 else None
    def late(value):
        return number if (number := int(value)) >= 15 else None
    def never(value):
        return None
    def energy(row):
        return {"e": row["energy"]}
"""
NUMBERED = [(b"%02d" % n, b"%02d" % n) for n in range(20)]


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(textwrap.dedent(USER_CODE))


def batches_of(records, tmp_path, **options):
    result = run(
        write_lmdb(tmp_path / "db", records), consumer="mine:keep", **{"passes": 1} | options
    )
    with (tmp_path / "batches").open("rb") as file:
        batches = []
        while file.peek(1):
            batches.append(pickle.load(file))
    return result, batches


def pickled(*samples):
    return [(b"%d" % index, pickle.dumps(sample)) for index, sample in enumerate(samples)]


@pytest.mark.parametrize(
    ("samples", "arguments"),
    [
        ([A, B], [AB]),
        ([A, LONG], [[A, LONG]]),
        ([(A, 1, "a"), (B, 2.5, "b")], [AB, np.array([1, 2.5]), ["a", "b"]]),
        ([["a", A], ["b", B]], [["a", "b"], AB]),
        ([[0, 1], [2, 3]], [AB]),
        ([([0, 1], (0, 1)), ([2, 3], (2, 3))], [AB, AB]),
        ([{"a": A, "r": A}, {"r": LONG, "a": B}], [{"a": AB, "r": [A, LONG]}]),
        ([{"a": A}, {"a": B, "b": 1}], [{"a": AB, "b": [None, 1]}]),
        ([{"in": {"t": (A, "a")}}, {"in": {"t": (B, "b")}}], [{"in": {"t": (AB, ["a", "b"])}}]),
        ([{"in": {"a": 1}}, {"in": {"b": 1}}], [{"in": [{"a": 1}, {"b": 1}]}]),
        (
            [{"n": [1], "w": ["a"]}, {"n": [1, 2], "w": ["b"]}],
            [{"n": [[1], [1, 2]], "w": [["a"], ["b"]]}],
        ),
        ([(THING, 2**70, None), (THING, 1, 1)], [[THING, THING], [2**70, 1], [None, 1]]),
        ([(A, 1), (A,)], [[(A, 1), (A,)]]),
    ],
    ids=range(13),
)
def test_fields_of_one_shape_are_stacked_and_ragged_ones_stay_lists(samples, arguments):
    assert_same(list(collate(samples)), arguments)


def test_ragged_arrays_are_the_consumers_to_change():
    ((first, second),) = collate([np.frombuffer(b"ab", ">i2"), pixels(2, 3).T])
    assert (first.flags.writeable, first.dtype.isnative, second.flags.c_contiguous) == (True,) * 3


def test_resize_and_to_act_on_the_first_image_wherever_it_is(tmp_path):
    images = [np.full(shape, 255, "u1") for shape in [(3, 4, 3), (9, 2)]]
    samples = [{"box": A, "in": ("x", image_file(x)), "mask": image_file(x)} for x in images]
    options = {"decode": "auto", "resize": "2x5", "to": "f32:nchw", "scale": "1/255"}
    _, [(batch,)] = batches_of(pickled(*samples), tmp_path, **options)
    expected = {"box": np.stack([A, A]), "in": (["x", "x"], np.ones((2, 3, 2, 5), "f4"))}
    assert_same(batch, expected | {"mask": images})


def test_without_an_image_they_act_on_the_first_array(tmp_path):
    samples = [("id", 7, np.ones((3, n), "u1"), np.arange(n)) for n in (2, 3)]
    _, [batch] = batches_of(pickled(*samples), tmp_path, decode="pickle", resize="4x4", to="f16")
    assert_same(batch, (["id"] * 2, np.array([7, 7]), np.ones((2, 4, 4), "f2"), [A, LONG]))


@pytest.mark.parametrize(
    ("samples", "fragment"),
    [
        ([{"a": A}, {"a": LONG}], "--to needs one shape"),
        ([{"a": A}, {"b": A}], "in another field"),
        ([{"a": A}, {"a": "words"}], "no image or array"),
        ([{"a": [A, "x"]}, {"a": [A, "x", "y"]}], "has 3 items"),
    ],
)
def test_only_to_needs_one_shape(samples, fragment, tmp_path):
    flags = [
        "run",
        write_lmdb(tmp_path / "db", pickled(*samples)),
        "--decode",
        "auto",
        "--passes",
        1,
    ]
    assert cli(*flags, "--batch-size", 2).returncode == 0
    assert_refused(cli(*flags, "--to", "f32"), 3, "the record '1'", fragment)


def test_a_function_ends_a_chain(tmp_path):
    rows = [(b"%d" % n, zlib.compress(json.dumps({"energy": n}).encode())) for n in range(3)]
    result, batches = batches_of(rows, tmp_path, decode="ZLIB+json+mine.py:energy")
    assert_same(batches, [({"e": LONG},)])
    assert result.workload.decode == "zlib+json+mine.py:energy"


def test_skipped_records_do_not_count_and_batches_stay_full(engine, tmp_path):
    result, batches = batches_of(NUMBERED, tmp_path, decode="mine:odd", batch_size=4, engine=engine)
    assert [numbers.tolist() for (numbers,) in batches] == [[1, 3, 5, 7], [9, 11, 13, 15], [17, 19]]
    assert (result.summary.items, result.summary.bytes) == (10, 40)
    assert run("db", decode="mine:odd", passes=3, engine=engine).summary.items == 30


@pytest.mark.parametrize("length", ["--passes 2", "--report-interval 5 --repeat 2"])
@pytest.mark.parametrize("readers", ["--threads 2", "--workers 2 --cache cold"])
def test_a_reader_may_be_left_with_nothing_but_not_all_of_them(length, readers, tmp_path):
    flags = [write_lmdb(tmp_path / "db", NUMBERED), *length.split(), *readers.split()]
    assert run_json(*flags, "--decode", "mine:late")["summary"]["items"] == 10
    assert_refused(cli("run", *flags, "--decode", "mine:never"), 3, "skipped every record")


@pytest.mark.parametrize("kind", ["lmdb", "leveldb", "minidb"])
@pytest.mark.parametrize("flags", ["", "--order shuffle --runs 2", "--workers 2 --engine native"])
def test_decoding_leaves_bookkeeping_out_and_names_it(kind, flags, tmp_path):
    records = [*pickled(A, B, A), *((key, b"no pickle") for key in KEYS)]
    flags = [ALL_WRITERS[kind](tmp_path / "db", records), "--passes", 1, *flags.split()]
    result = run_json(*flags, "--decode", "auto", "--exclude", "next*")
    assert (result["runs"][0]["summary"]["items"], warning_codes(result)) == (
        3,
        ["skipped-metadata"],
    )
    named = "id_to_idx, length, metadata, num-samples, num_examples, serialization_format."
    assert result["warnings"][0]["message"].endswith(named)
    assert run_json(*flags)["runs"][0]["summary"]["items"] == 14


def test_cases_with_and_without_decoding_do_not_share_their_keys(tmp_path):
    path = write_lmdb(tmp_path / "db", [*pickled(A, B), (b"length", b"2")])
    (tmp_path / "cases").write_text(f"{path}\n{path} --decode auto\n{path} --decode pickle\n")
    flags = ["--order", "shuffle", "--runs", 1, "--passes", 1]
    done = cli("sweep", "--cases", "cases", *flags, "--format", "json")
    found = [(x["summary"]["items"], warning_codes(x)) for x in json.loads(done.stdout)["cases"]]
    assert found == [(3, []), *[(2, ["skipped-metadata"])] * 2]
    assert_refused(cli("run", path, "--decode", "auto", "--prefix", "l"), 3, "bookkeeping")
    assert_refused(cli("run", path, "--exclude", "*"), 3, "no records are selected by --exclude")


def test_inspect_lists_bookkeeping_apart_and_gives_the_range_of_each_shape(tmp_path):
    samples = [{"pos": np.zeros((n, 3), "f4")} for n in (5, 2, 9)]
    path = write_lmdb(tmp_path / "db", [*pickled(*samples), (b"metadata", pickle.dumps({"v": 1}))])
    found = json.loads(cli("inspect", path, "--format", "json").stdout)
    assert [list(x.values()) for x in found["fields"]] == [["pickle", "pos", "f32", "(2-9)x3", 3]]
    assert [(x["key"], x["count"]) for x in found["bookkeeping"]] == [("metadata", 1)]
    rows = [line.split() for line in cli("inspect", path).stdout.splitlines()]
    assert ["pickle", "3", "75%"] in rows
    assert ["pos", "f32", "(2-9)x3", "3"] in rows


def test_opting_in_loads_any_class_and_imports_it_before_the_clock_starts(tmp_path):
    (tmp_path / "slow.py").write_text("import time; time.sleep(0.3)\nclass Graph: pass")
    path = write_lmdb(tmp_path / "db", [(b"0", b"cslow\nGraph\n)R.")])
    assert_refused(cli("run", path, "--decode", "auto"), 3, "slow.Graph", "--decode pickle:loads")
    result = run(path, decode="pickle:loads", batch_size=2, passes=1)
    assert result.summary.items == 1
    assert result.runs[0].phases["load_code"] >= 0.3
