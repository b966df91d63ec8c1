"""Each cause of a slow loader on made-up evidence: once where it is there, and once nearly."""

import ast

import pytest

from dbthroughput.training import flame_graph
from dbthroughput.training.causes import causes
from dbthroughput.training.findings import findings_of
from dbthroughput.training.hotspots import cause_of, hotspots_of
from dbthroughput.training.profile import Profiles
from dbthroughput.training.symptoms import Symptoms
from dbthroughput.training.timeline import Stream, StreamFacts

OWN = ["/train.py", 7, "__main__.Data.__getitem__", True]
FETCHER = ["/lib/fetch.py", 50, "torch.utils.data._utils.fetch.fetch", False]


def under(*functions):
    return [FETCHER, OWN, *(["/lib/x.py", 1, name, False] for name in functions)]


def symptoms(calls=(), loader=None, more=(), job=None, stream=None, totals=None, **report):
    """Ten batches of 32 samples took a second, all of it on the CPU under `calls`."""
    usual = {"seconds": 1, "cpu_seconds": 1, "process_seconds": 1, "fetches": 10, "samples": 320}
    usual |= {"all_seconds": 1, "all_fetches": 10, "traced_fetches": 1}
    settings = {"num_workers": 2, "batch_size": 32, "shuffles": True}
    reports = [
        {"rank": None, "loader": settings | (loader or {})},
        {"totals": usual | (totals or {}), "ticks": [[under(*calls), 1]], "cpus": [0, 1]} | report,
        *more,
    ]
    profile = Profiles(reports)[None]
    facts = {"waiting": 0.9, "batch_seconds": 0.05, "cpus": [0, 1], "machine_cpus": 2}
    facts |= {"free_memory": 10**10}
    workers = (settings | (loader or {}))["num_workers"]
    made = StreamFacts(
        file="/train.py", line=20, name="", num_workers=workers, prefetch_factor=2, batches=1000
    )
    facts["stream"] = Stream(made, **stream or {})
    return Symptoms(profile=profile, spans=profile.spans(), **facts | (job or {}))


def codes(**evidence):
    return [each.cause for each in findings_of(symptoms(**evidence))]


def site(function, observations, line=7):
    code = ["/lib/x.py", 1, function.rpartition(".")[2]]
    facts = {"runs": len(observations), "costly_runs": len(observations), "code": code}
    return [["/train.py", line, function, facts | {"observations": observations}]]


def line(seconds=0.1, **facts):
    return [["/train.py", 7, {"seconds": seconds, **facts}]]


def opening(paths):
    function = "other.Archive.open"
    return {"calls": [function], "sites": site(function, [[1, None, 0, x] for x in paths])}


def computing(arguments, results, size=8):
    seen = [[hash(x), hash(y), size, None] for x, y in zip(arguments, results, strict=True)]
    return {"calls": ["other.compute"], "sites": site("other.compute", seen)}


def again(results, size=8):
    later = computing(range(32), results, size)["sites"]
    return computing(range(32), range(32), size) | {"more": [{"is_again": True, "sites": later}]}


def making(times, *calls, **facts):
    batch = {"values": 32e4, "bytes": 32e4, "shape": [32, 1, 100, 100]}
    return {
        "calls": calls or ["other.warp"],
        "batch": batch,
        "lines": line(**dict.fromkeys(("made_values", "made_bytes"), 320000.0 * times) | facts),
    }


def chunks(read, made=1, reads_chunks=True):
    return making(
        made, "other.Array.__getitem__", read_bytes=32e4 * read, reads_chunks=reads_chunks
    )


def photos(side, last="PIL.Image.Image.resize"):
    return making(side**2 / 1e4, last, "PIL.ImageFile.ImageFile.load", shape=[side, side, 3])


def lists(numbers, seconds=0.01):
    return {"calls": ["torch.tensor"], "lines": line(seconds, numbers=32 * numbers)}


def tiny(function, share):
    lines = line(tiny_seconds=0.1 * share, takes_arrays=True)
    return {"calls": [function], "lines": lines, "batch": {"values": 3200, "bytes": 3200}}


def orders(second, should_shuffle=True):
    return {
        "loader": {"should_shuffle": should_shuffle},
        "digests": [1, 2, 3, 4],
        "more": [{"pass_id": 1, "digests": second}],
        "stream": {"first_batches": 2},
    }


def floats(has_few_values):
    batch = {"arrays": 1, "bytes": 2e7, "float_bytes": 2e7}
    return {"batch": batch, "has_few_values": has_few_values, "job": {"batch_seconds": 0.1}}


def crowded(process_seconds=0.5, **report):
    times = {"cpu_seconds": 0.5, "queued_seconds": 0.5, "process_seconds": process_seconds}
    return {"totals": times, **report}


def starting(**loader):
    return {
        "loader": loader,
        "stream": {"passes": 2, "batches": 80, "first_batches": 2, "first_batch_ns": 8e10},
    }


def accumulating(batches):
    return {"stream": {"steps": 10 * batches, "learning_steps": 10}, "job": {"batch_seconds": 0.1}}


def stalling(longest_stall_ns):
    stream = {"stall_ns": 9, "blocked_ns": 10, "longest_stall_ns": longest_stall_ns}
    return {"loader": {"num_workers": 0}, "stream": stream, "job": {"waiting": 0.3}}


def samples_taking(*bits):
    return {
        "sample_seconds": [[8, 310], [bits[0], 10]],
        "slowest": [[2**each / 1e6, "77"] for each in bits],
    }


def waiting_in(function):
    return {
        "totals": {"cpu_seconds": 0.01, "process_seconds": 0.01},
        "traced": [[under(function), 0, 0, 1]],
    }


def growing(*sizes, samples=1000):
    held = {"path": ".cache", "attribute": "cache", "type": "builtins.dict"}
    later = [
        {"memory": [samples * at, int(size)], "holdings": [held | {"length": at}]}
        for at, size in enumerate(sizes, 1)
    ]
    return {"memory": [0, 0], "holdings": [held | {"length": 0}], "more": later}


def streams(one, other):
    more = [{"worker": 1, "digests": list(other)}]
    return {"worker": 0, "digests": list(one), "more": more, "loader": {"dataset": "iterable"}}


def ranks(*fingerprints):
    loaders = [{"draws_all": True, "fingerprint": x} for x in fingerprints]
    return {"loader": loaders[0], "more": [{"rank": 1, "loader": loaders[1]}]}


def handle(is_inherited):
    held = {"path": ".file", "attribute": "file", "type": "_io.BufferedReader"}
    return {"holdings": [held | {"is_inherited": is_inherited}]}


CASES = [
    ("reopens-per-sample", opening("aaaaa"), opening("abcde")),
    ("repeated-work", computing("abababab", "xyxyxyxy"), computing("abababab", "xyxyxyxz")),
    ("repeated-work", computing([*range(97), 1, 2, 3], [0] * 100), computing("abcdefgh", "x" * 8)),
    ("repeated-work", again(range(32)), again(range(1, 33))),
    ("discarded-work", making(11), making(7)),
    ("discarded-work", making(11), making(11, seconds=1e-5)),
    ("chunk-amplification", chunks(read=64), chunks(read=1)),
    ("chunk-amplification", chunks(read=64), chunks(read=64, reads_chunks=False)),
    ("chunk-amplification", chunks(read=64), chunks(read=64, made=64)),
    ("oversized-decode", photos(2000), photos(150)),
    ("oversized-decode", photos(2000), photos(2000, last="PIL.Image.Image.crop")),
    ("python-lists", lists(2048), lists(3)),
    ("python-lists", lists(2048), lists(2048, seconds=1)),
    ("per-sample-indexing", tiny("other.mask", 1), tiny("other.mask", 0.2)),
    ("row-lookup", tiny("pandas.core.frame.iloc", 1), tiny("pandas.core.frame.merge", 0.2)),
    (
        "slow-transform",
        {"calls": ["other.Jitter.forward"]},
        {"calls": ["x.read", "x.Format.__call__"]},
    ),
    ("same-order", orders([1, 2, 3, 4]), orders([4, 3, 2, 1])),
    ("same-order", orders([1, 2, 3, 4]), orders([1, 2])),
    ("same-order", orders([1, 2, 3, 4]), orders([1, 2, 3, 4], should_shuffle=False)),
    ("wide-handoff", floats(True), floats(False)),
    ("thread-oversubscription", crowded(1, threads=9), crowded(threads=9)),
    ("thread-oversubscription", crowded(1, threads=3), crowded(0.75, threads=3)),
    ("too-few-cores", crowded(cpus=[0]), crowded(cpus=[0, 1])),
    ("too-few-cores", crowded(job={"cpu_quota": 1.0}), crowded(job={"cpu_quota": 2.0})),
    ("worker-restart", starting(), starting(persistent_workers=True)),
    ("straggler", samples_taking(18, 18), samples_taking(10, 10)),
    ("straggler", samples_taking(18, 18), samples_taking(18, 8)),
    ("too-few-workers", {"job": {"cpus": range(8)}}, {}),
    (
        "too-many-workers",
        crowded(
            loader={"num_workers": 8},
            job={"batch_seconds": 0.0125},
            ticks=[[[FETCHER, ["/train.py", x, "f", True]], 1] for x in range(4)],
        ),
        crowded(),
    ),
    ("costly-handoff", {"job": {"batch_seconds": 0.5}}, {}),
    ("shallow-queue", accumulating(16), accumulating(4)),
    ("shallow-queue", stalling(3e9), stalling(0)),
    ("serial-loading", {"loader": {"num_workers": 0}, "job": {"waiting": 0.5}}, {}),
    ("storage", waiting_in("socket.SocketIO.readinto"), waiting_in("time.sleep")),
    ("memory-growth", growing(4e7, 8e7, 12e7), growing(4e5, 8e5, 12e5)),
    ("memory-growth", growing(4e7, 8e7, 12e7), growing(8e7, 12e7, 12e7)),
    ("memory-growth", growing(3e7, 6e7, 9e7, 12e7), growing(6e7, 9e7, 9e7, 12e7)),
    ("memory-growth", growing(4e7, 8e7, 12e7), growing(4e7, 8e7, 12e7, samples=40)),
    ("duplicate-samples", streams(range(64), range(64)), streams(range(64), range(64, 128))),
    ("duplicate-samples", streams(range(64), range(32, 96)), streams(*[[*range(10)] * 6] * 2)),
    ("duplicate-samples", ranks(5, 5), ranks(5, 6)),
    ("opened-before-fork", handle(True), handle(False)),
]


@pytest.mark.parametrize(("code", "there", "nearly"), CASES, ids=[case[0] for case in CASES])
def test_a_cause_is_named_first_and_only_where_it_is(code, there, nearly):
    assert codes(**there)[0] == code
    assert code not in codes(**nearly)


def test_each_cause_has_a_case():
    assert causes().keys() == {case[0] for case in CASES}


@pytest.mark.parametrize(("code", "there", "nearly"), CASES, ids=[case[0] for case in CASES])
def test_a_job_that_keeps_up_hears_only_of_harm(code, there, nearly):
    harms = {"memory-growth", "duplicate-samples", "opened-before-fork", "same-order"}
    assert codes(**there | {"job": there.get("job", {}) | {"waiting": 0.05}}) == [*harms & {code}]


def test_workers_that_mostly_idle_are_not_blamed():
    assert codes(**photos(2000), job={"waiting": 0.2, "batch_seconds": 0.5}) == []


@pytest.mark.parametrize(("waiting", "blamed"), [(0.8, ["reopens-per-sample"]), (0.3, [])])
def test_workers_that_idle_half_the_time_are_blamed_if_the_steps_are_quicker(waiting, blamed):
    job = {"batch_seconds": 0.1, "waiting": waiting}
    assert codes(**opening("aaaaa"), job=job) == blamed


def test_an_unknown_cause_has_its_line():
    seen = symptoms(["hashlib.scrypt"], job={"waiting": 0.75})
    (cause,) = (cause_of(each, None) for each in findings_of(seen))
    assert (cause.code, cause.file, cause.line) == ("unknown", "/train.py", 7)
    assert "hashlib.scrypt" in cause.evidence


@pytest.mark.parametrize(("waiting", "cores", "workers"), [(0.5, 16, 1), (0.8, 16, 4), (0.8, 2, 2)])
def test_as_many_workers_are_tried_as_would_feed_the_steps(waiting, cores, workers):
    job = {"waiting": waiting, "batch_seconds": 0.1001 / waiting, "cpus": range(cores)}
    findings = findings_of(symptoms(loader={"num_workers": 0}, job=job))
    found = next(each for each in findings if each.is_general)
    assert (found.cause, found.fix.trial[:3]) == ("serial-loading", ("num_workers", workers, cores))


def test_a_cause_whose_trial_gains_nothing_gives_way_to_the_next():
    evidence = again(range(32)) | {"lines": line(takes_arrays=True, shape=[8])}
    found = {each.cause: each for each in findings_of(symptoms(**evidence))}
    assert list(found) == ["slow-transform", "repeated-work"]
    useless = frozenset([found["repeated-work"].fix.trial])
    assert codes(**evidence, job={"useless": useless}) == ["slow-transform"]


@pytest.mark.parametrize(("size", "stored"), [(1000, 0), (10**6, 10**6)])
def test_results_that_outgrow_the_memory_are_to_be_stored(size, stored):
    (found,) = findings_of(symptoms(**again(range(32), size)))
    assert found.stored_bytes == stored
    assert ("32 GB as a database" if stored else "32 MB of memory") in found.fix.sentence


def test_the_largest_cost_comes_first_and_each_share_is_its_own_lines():
    other = [[FETCHER, ["/train.py", number, "__main__.f", True]] for number in (30, 31)]
    ticks = [[under("other.mask"), 0.2], [other[0], 0.62], [other[1], 0.1], [[FETCHER], 0.08]]
    seen = symptoms(**tiny("other.mask", 1), ticks=ticks)
    first, second = findings_of(seen)
    assert (first.cause, first.place.line, second.cause) == ("unknown", 30, "per-sample-indexing")
    assert second.what.endswith(": 20% of the workers' time, and 28% with similar lines")
    assert [round(each.share, 2) for each in hotspots_of(seen)] == [0.62, 0.2, 0.1, 0.08]


def test_the_queue_for_a_core_belongs_to_no_line():
    totals = {"cpu_seconds": 0.02, "queued_seconds": 0.6}
    asleep = [FETCHER, ["/train.py", 9, "__main__.f", True], ["", 0, "time.sleep", False]]
    seen = symptoms(["numpy.zeros"], totals=totals, traced=[[asleep, 0, 0, 1]])
    assert [(x.line, round(x.share, 2)) for x in hotspots_of(seen)] == [(9, 0.95), (7, 0.05)]


def test_a_stall_that_no_trace_came_by_has_its_line():
    stall = [FETCHER, ["/train.py", 9, "train.__iter__", True]]
    seen = symptoms(more=[{"stalls": [[stall, False, 3]]}], totals={"all_seconds": 4})
    assert [(x.line, round(x.share, 2)) for x in hotspots_of(seen)] == [(9, 0.75), (7, 0.25)]


@pytest.mark.parametrize(("all_seconds", "share"), [(4, 0.25), (1, 1)], ids=["unseen", "seen"])
def test_a_stall_whose_stack_cannot_be_read_is_not_put_down_to_other_lines(all_seconds, share):
    seen = symptoms(more=[{"stalls": [[[], False, 3]]}], totals={"all_seconds": all_seconds})
    assert [(x.line, round(x.share, 2)) for x in hotspots_of(seen)] == [(7, share)]


def test_memory_growth_says_when_memory_runs_out():
    seen = symptoms(**growing(1e9, 2e9, 3e9), job={"waiting": 0})  # 1 MB a sample, 640 a second
    assert "run out in 15.6 s" in findings_of(seen)[0].what


def test_the_ticks_of_an_operator_go_back_to_its_line():
    totals = {"traces": 1, "cut_traces": 1, "traced_cpu": 0.01}
    seen = symptoms(ticks=[[[FETCHER], 1]], traced=[[under(), 0.009, 0, 0]], totals=totals)
    assert [(x.line, round(x.share, 2)) for x in hotspots_of(seen)] == [(7, 0.9), (20, 0.1)]


def test_a_flame_graph_keeps_names_as_text():
    from xml.etree import ElementTree

    svg = flame_graph.render(
        flame_graph.stacks_of(symptoms(["<script>a&b\x1b"]).profile), "flamegraph"
    )
    titles = [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}title")]
    assert titles[-1] == "<script>a&b? (x.py:1): 100.0%"


@pytest.mark.parametrize(("code", "there", "nearly"), CASES, ids=[case[0] for case in CASES])
def test_a_cause_has_an_example_in_python_and_no_patch(code, there, nearly):
    seen = symptoms(**there)
    cause = cause_of(findings_of(seen)[0], None)
    assert (cause.patch, len(cause.edit) <= 4) == (None, True)
    ast.parse("\n".join(cause.edit))
