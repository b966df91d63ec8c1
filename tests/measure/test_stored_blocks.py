"""Compressed parts and row groups are shuffled, and divided among readers, as wholes."""

from itertools import chain, permutations

import pytest

from dbthroughput import DatabaseError, UsageError, open_db, run
from support import databases
from support.databases import ENGINES, crc_of, gzipped, some_records, write_parts

RECORDS = some_records(40)
BLOCKS = [RECORDS[first : first + 10] for first in range(0, 40, 10)]


@pytest.fixture
def streams(tmp_path):
    return write_parts(tmp_path / "streams", gzipped(databases.write_tar), BLOCKS)


@pytest.fixture(params=["native", "python", "parquet"])
def reading(request, streams, tmp_path):
    if request.param in ENGINES:
        return lambda **options: run(streams, engine=request.param, **options)
    path = databases.write_parquet(tmp_path / "groups", RECORDS, row_group_size=10)
    return lambda **options: run(path, **options)


@pytest.mark.parametrize(
    ("selection", "wanted"),
    [
        ({}, RECORDS),
        ({"limit": 25, "shard": (1, 3)}, RECORDS[1:25:3]),
        (
            {"exclude": ["key0000001*", "*0"]},
            [x for x in RECORDS[:10] + RECORDS[20:] if x[0][-1] != 48],
        ),
    ],
)
def test_each_pass_reads_whole_blocks_in_a_new_order(reading, selection, wanted):
    blocks = [[record for record in block if record in wanted] for block in BLOCKS]
    passes = {tuple(chain(*order)) for order in permutations(blocks)}
    orders = {crc_of(one + two): (one, two) for one in passes for two in passes}
    found = reading(order="blocks", passes=2, checksum=True, seed=1, **selection).summary.crc32
    assert len(set(orders[found])) == 2


@pytest.mark.parametrize("order", ["sequential", "blocks"])
@pytest.mark.parametrize(
    "readers", [{"workers": 2, "cache": "cold"}, {"threads": 3, "shared_cursor": True}]
)
def test_readers_cover_each_record_once(reading, order, readers):
    total = reading(order=order, passes=2, **readers).summary
    assert (total.items, total.bytes) == (80, 80 * 111)


def test_idle_readers_are_told_of(reading):
    result = reading(order="blocks", passes=1, threads=6)
    assert result.summary.items == 40
    assert any("only 4 of the 6 readers" in warning.message for warning in result.warnings)


@pytest.mark.parametrize(
    "options",
    [
        {"order": "shuffle"},
        {"order": "blocks", "block_size": 5},
        {"order": "blocks", "prefetch": 4},
    ],
)
def test_a_stream_refuses_what_needs_seeking(streams, options):
    databases.write_tar(streams / "part-9", RECORDS)
    with pytest.raises(UsageError, match=r"compressed tar .* Use --order blocks alone"):
        run(streams, **options)


def test_a_stream_cannot_fetch_by_key(streams):
    with open_db(streams) as database, pytest.raises(DatabaseError, match="decompress it"):
        database.get_many([RECORDS[0][0]], part=0)


def test_archives_and_tables_beside_other_data_are_left_out(streams):
    databases.write_parquet(streams / "part-0.parquet", RECORDS[:3])
    assert (found := run(streams, passes=1)).summary.items == 40
    assert any("part-0.parquet" in warning.message for warning in found.warnings)
    assert run(streams, passes=1, type="parquet").summary.items == 3
    databases.write_lmdb(streams / "unpacked.lmdb", RECORDS[:7])
    with pytest.raises(DatabaseError, match=r"2 different databases.*unpacked\.lmdb \(lmdb\)"):
        run(streams, passes=1)
