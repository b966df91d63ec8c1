"""Selection, order and division, on every backend and engine, judged by the records read."""

import struct
from contextlib import ExitStack
from fnmatch import fnmatchcase
from tempfile import TemporaryFile
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dbthroughput.measure.compiled.loop import UNLIMITED, Loop
from dbthroughput.measure.drivers.records import RecordDriver, Wraparound
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.worker import shares as dividing
from dbthroughput.measure.worker.shares import Selection
from support import databases
from support.databases import lmdb_format, write_leveldb, write_lmdb, write_minidb
from support.tracing import joined

PLAIN = [(b"%b-%02d" % (name, n), b"v%d" % n) for name in (b"a", b"b", b"c") for n in range(15)]
DUPLICATES = [(key, b"%03d" % n * 30) for key in (b"a", b"b") for n in range(60)] + [(b"c", b"1")]
INTEGERS = [(struct.pack("=Q", n), b"v") for n in (97, 98, 97 + 256, 98 + 256, 97 + 512)]
TABLES = {
    b"dups": (DUPLICATES, {"dupsort": True}),
    b"empty": [],
    b"ints": (INTEGERS, {"integerkey": True}),
}
UNORDERED = PLAIN[::2] + PLAIN[::-3]
WITH_EMPTY_KEY = [(b"", b""), *PLAIN]
IN_TABLES = PLAIN + DUPLICATES + INTEGERS
DATABASES = {
    "leveldb": (WITH_EMPTY_KEY, lambda path: write_leveldb(path, WITH_EMPTY_KEY)),
    "minidb": (UNORDERED, lambda path: write_minidb(path, UNORDERED)),
    "lmdb 0.9": (IN_TABLES, lambda path: write_lmdb(path, PLAIN, TABLES, **lmdb_format(0))),
    "lmdb 1.0": (IN_TABLES, lambda path: write_lmdb(path, PLAIN, TABLES, **lmdb_format(1))),
}


@pytest.fixture(params=DATABASES)
def opened(request, engine, tmp_path, monkeypatch):
    records, write = DATABASES[request.param]
    monkeypatch.setattr(dividing, "_MOST_MARKS", 4)  # so that small databases outgrow them too
    monkeypatch.setattr(dividing, "_LISTING_BATCH", 5)
    with databases.opened(write(tmp_path / "db"), engine) as parts:
        yield SimpleNamespace(
            sources=lambda: parts.sources(lambda: None),
            key_sources=parts.key_sources,
            records=lambda: records,
        )


def read_shares(opened, shares, **options):
    """For each share, the records of its first and of its second pass."""
    workload, sources = make_workload("db", options), opened.sources()
    selection = Selection(workload)
    with ExitStack() as files:
        key_list, found, listed = [], None, files.enter_context(opened.key_sources())
        if workload.order != "sequential":
            key_list = [files.enter_context(TemporaryFile()).fileno() for _ in range(2)]
            found = dividing.list_keys(listed, selection, key_list, lambda count: None)
        elif shares > 1:
            found = dividing.find_ranges(listed, selection, shares, lambda count: None)
        divided = dividing.Division(selection, shares, found, key_list)
    passes = [[[], []] for _ in range(shares)]
    for index in range(shares):
        if not divided.is_empty(index):
            wraparound = Wraparound(divided.share(index, sources))
            for number, seen in enumerate(passes[index], 1):
                keys_only = workload.read == "keys"
                loop = Loop(
                    RecordDriver(wraparound, keys_only, lambda *x, seen=seen: seen.append(x))
                )
                *_, items, size = loop.read(UNLIMITED, UNLIMITED, number)
                assert (items, size) == (len(seen), sum(len(k) + len(v) for k, v in seen))
    return list(zip(*passes, strict=True))


@settings(max_examples=150, suppress_health_check=list(HealthCheck))
@given(
    prefix=st.lists(st.sampled_from(["", "a", "a-1", "b", "b-1", "bb", "c"]), max_size=3),
    exclude=st.lists(st.sampled_from(["a", "a-01", "*1", "?-0[2-5]", "b*", "[!a]-*3"]), max_size=2),
    limit=st.none() | st.integers(1, 100),
    shard=st.sampled_from([None, (0, 2), (1, 2), (2, 7)]),
    order=st.sampled_from(["sequential", "shuffle", "random", "zipf"]),
    read=st.sampled_from(["records", "keys"]),
    readers=st.sampled_from([1, 1, 2, 3, 7, 50]),
)
def test_any_selection_order_and_division(
    opened, prefix, exclude, limit, shard, order, read, readers
):
    records = opened.records()
    first, stride = shard or (0, 1)
    starts = tuple(text.encode() for text in prefix or [""])
    matching = [record for record in records if record[0].startswith(starts)]
    for glob in exclude:
        matching = [record for record in matching if not fnmatchcase(record[0], glob.encode())]
    wanted = [(k, v if read == "records" else b"") for k, v in matching[:limit][first::stride]]
    if not wanted:
        return
    options = {"prefix": prefix, "limit": limit, "shard": shard, "order": order, "read": read}
    for shares in read_shares(opened, readers, exclude=exclude, **options):
        assert max(map(len, shares)) - min(map(len, shares)) <= 1
        assert len(joined(shares)) == len(wanted)
        if order == "sequential":
            assert joined(shares) == wanted
        elif order == "shuffle":
            assert sorted(joined(shares)) == sorted(wanted)
        else:
            assert set(joined(shares)) <= set(wanted)


@pytest.mark.parametrize("order", ["shuffle", "random", "zipf"])
def test_shares_split_one_order_that_is_new_in_each_pass(opened, order):
    alone, split = (
        list(map(joined, read_shares(opened, shares, order=order))) for shares in (1, 4)
    )
    assert alone == split
    assert alone[0] != alone[1]
