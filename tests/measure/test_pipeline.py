import json
import textwrap
from types import SimpleNamespace

import pytest

from dbthroughput.measure.drivers.pipeline import Pipeline
from dbthroughput.measure.options import make_workload
from support.commands import assert_refused, cli, run_json, warning_codes
from support.databases import crc_of, some_records, write_lmdb
from support.wire import datum, encoded_datum, image_file, pixels

RECORDS = [(b"k%03d" % n, datum([3, 2, 4], bytes([n] * 24), n)) for n in range(150)]
USER_CODE = """
    import json, os, threading, time
    import numpy as np

    def note(*arguments):
        print("this must not reach the result")
        with open("batches", "a") as file:
            file.write(json.dumps(arguments) + "\\n")

    def arrays(data, labels):
        note(str(data.dtype), data.shape, float(data.sum()), labels.tolist())

    def values(batch):
        note(type(batch).__name__, [len(value) for value in batch])

    def split(value):
        return np.frombuffer(value, np.uint8)[:2], len(value)

    def sleep(*arrays):
        time.sleep(0.02)

    def delegate(batch):
        def work():
            while time.thread_time() < 0.101:
                pass
        (thread := threading.Thread(target=work)).start()
        thread.join()

    def dawdle(value):
        return time.sleep(0.001) or 0

    def fail(*arguments):
        return {}["missing"]

    def leave(*arguments):
        raise SystemExit(0)
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(textwrap.dedent(USER_CODE))
    write_lmdb(tmp_path / "db", RECORDS)


@pytest.fixture
def batches(tmp_path):
    return lambda: list(map(json.loads, (tmp_path / "batches").read_text().splitlines()))


def summary(flags):
    return run_json("db", *flags.split())["summary"]


def test_the_consumer_gets_every_batch_and_the_short_one_that_ends_a_pass(engine, batches):
    flags = "--decode datum --to f32:hwcn --scale 1/2 --consumer mine:arrays --passes 2 --checksum"
    total = summary(f"{flags} --engine {engine} --latency")
    spans = [range(64), range(64, 128), range(128, 150)] * 2
    assert batches() == [["float32", [2, 4, 3, len(n)], sum(n) * 12, list(n)] for n in spans]
    assert (total["items"], total["crc32"]) == (300, crc_of(RECORDS * 2))
    assert all(total["stages"].values())
    assert total["latency"]["p50"] > 0


@pytest.mark.parametrize(
    "readers",
    ["--workers 2 --order shuffle", "--threads 3", "--threads 2 --shared-cursor", "--cache cold"],
)
def test_every_record_arrives_once_however_it_is_read(readers, engine, batches):
    flags = "--decode auto --batch-size 7 --consumer mine.py:arrays --passes 1"
    summary(f"{flags} {readers} --engine {engine}")
    assert sorted(label for *_, labels in batches() for label in labels) == list(range(150))


def test_without_decoding_the_consumer_gets_a_list_and_intervals_have_whole_batches(batches):
    result = run_json("db", *["--consumer", "mine:values", "--report-interval", 70, "--repeat", 2])
    assert [(kind, len(sizes)) for kind, sizes in batches()] == [
        ("list", n) for n in (64, 6, 64, 6)
    ]
    assert result["workload"]["engine"] == "python"
    assert result["summary"]["stages"]["decode"] == 0


def test_a_users_decoder_may_give_several_tensors(batches):
    summary("--decode mine:split --consumer mine:arrays --limit 2 --passes 1")
    assert batches() == [["uint8", [2, 2], 22, [34, 34]]]


def test_each_stage_has_its_own_time(monkeypatch):
    now = [0]
    monkeypatch.setattr("dbthroughput.measure.drivers.pipeline.perf_counter_ns", lambda: now[0])

    def taking(nanoseconds):
        return lambda *_: now.append(now.pop() + nanoseconds) or 0

    code = SimpleNamespace(load=lambda option, _: taking({"decode": 3, "consumer": 500}[option]))
    workload = make_workload("db", {"decode": "a:b", "consumer": "a:c", "batch_size": 2})
    pipeline = Pipeline(workload, ["db"], code, print)
    for _ in range(2):
        pipeline.take([b"k", b"v"] * 2, [0, 0])
        pipeline.deliver()
    assert (pipeline.tally.decode_ns, pipeline.tally.consumer_ns) == (12, 1000)


def test_a_warm_up_counts_in_no_stage():
    total = summary("--decode mine:dawdle --consumer mine:sleep --passes 1 --warmup 200ms")
    assert (total["items"], sum(total["stages"].values())) == (150, pytest.approx(total["seconds"]))


def test_nothing_is_stacked_unless_asked_and_resize_is_the_hint(tmp_path):
    write_lmdb(
        tmp_path / "mixed", [(b"a", image_file(pixels(3, 3))), (b"b", image_file(pixels(4, 4)))]
    )
    run = ["mixed", "--decode", "image", "--passes", 1]
    assert run_json(*run)["summary"]["items"] == 2
    assert run_json(*run, "--batch-size", 2)["summary"]["items"] == 2
    assert_refused(cli("run", *run, "--to", "f32"), 3, "mixed", "'b'", "--resize")
    assert run_json(*run, "--to", "f16:nchw", "--resize", "2x2")["summary"]["items"] == 2


def test_a_record_that_does_not_decode_is_named(tmp_path):
    write_lmdb(tmp_path / "bad", [*RECORDS, *some_records(1)])
    assert_refused(
        cli("run", "bad", "--decode", "datum", "--to", "f32"), 3, "'key00000000'", "Datum"
    )


@pytest.mark.parametrize("flag", ["--decode", "--consumer"])
def test_a_failing_function_shows_the_users_traceback_alone(flag):
    done = cli("run", "db", flag, "mine:fail", "--threads", 2)
    assert (done.returncode, done.stdout) == (3, "")
    assert 'return {}["missing"]' in done.stderr
    assert "KeyError: 'missing'" in done.stderr
    assert done.stderr.count('File "') == 1
    assert cli("run", "db", flag, "mine:leave").returncode == 3


def test_a_module_that_fails_to_import_shows_where(tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_dependency\n")
    done = cli("run", "db", "--consumer", "broken:step")
    assert (done.returncode, done.stderr.count('File "')) == (3, 1)
    assert "import no_such_dependency" in done.stderr


def test_a_profile_shows_decoding_and_the_consumer(tmp_path):
    summary("--decode datum --consumer mine:sleep --passes 2 --profile p.txt")
    assert "sleep  mine.py" in (tmp_path / "p.txt").read_text()


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        ("--decode jpeg", "auto, datum"),
        ("--decode nowhere:f", "no module nowhere"),
        ("--consumer nowhere.py:f", "no file nowhere.py"),
        ("--consumer mine:np", "no function np"),
        ("--to f32:nchw", "--to needs --decode"),
        ("--batch-size 3", "--batch-size needs"),
        ("--decode auto --scale 2", "--scale needs --to"),
        ("--decode auto --to f32 --scale 1/0", "--scale"),
        ("--decode auto --to f32:chw", "nchw"),
        ("--decode auto --resize 99999x99999", "at most 8192"),
        ("--decode auto --read keys", "--read keys"),
    ],
)
def test_wrong_usage(flags, fragment):
    assert_refused(cli("run", "db", *flags.split()), 2, fragment)


def test_cpu_time_includes_the_users_threads():
    total = summary("--consumer mine:delegate --passes 1 --threads 2")
    # Each reader has two batches.
    assert 0.4 <= total["other_cpu_seconds"] < 0.5
    assert total["cpu_seconds"] > total["other_cpu_seconds"]


def test_an_encoded_datum_is_said_to_be_rgb(tmp_path):
    write_lmdb(tmp_path / "coded", [(b"a", encoded_datum(image_file(pixels(3, 3, 3))))])
    for name, codes in [("coded", ["rgb-order"]), ("db", [])]:
        flags = ["--decode", "auto", "--consumer", "mine:arrays", "--passes", 1]
        assert warning_codes(run_json(name, *flags)) == codes
