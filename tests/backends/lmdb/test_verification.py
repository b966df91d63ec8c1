import random
import struct

import lmdb
import pytest

from dbthroughput import DatabaseError, open_db, run
from support.commands import assert_refused, cli, warning_codes
from support.databases import lmdb_format, overwrite, some_records, write_lmdb

FLAGS = [
    {},
    {"reverse_key": True},
    {"integerkey": True},
    {"dupsort": True},
    {"dupsort": True, "dupfixed": True},
    {"dupsort": True, "integerdup": True},
]


def checked(path, **options):
    return run(path, passes=1, checksum=True, **options)


@pytest.mark.parametrize("version", [0, 1])
def test_whatever_lmdb_itself_writes_is_sound(version, tmp_path):
    chance = random.Random(version)
    with lmdb.open(str(tmp_path), 1 << 30, max_dbs=9, sync=False, **lmdb_format(version)) as owner:
        tables = [owner.open_db(b"t%d" % n, **flags) for n, flags in enumerate(FLAGS)]
        for _ in range(40):
            with owner.begin(write=True) as transaction:
                for table, flags in chance.choices(list(zip(tables, FLAGS, strict=True)), k=2000):
                    key = struct.pack("=Q", int(chance.expovariate(0.01) ** 1.2))
                    key += b"" if "integerkey" in flags else b"k" * (key[0] % 5)
                    sizes = [1, 6, 33] if flags.get("dupsort") else [0, 9, 48, 5000, 20_000]
                    value = chance.randbytes(8 if len(flags) > 1 else chance.choice(sizes))
                    if chance.random() < 0.2:
                        cursor = transaction.cursor(table)
                        cursor.set_range(key) and cursor.delete()
                    else:
                        transaction.put(key, value, db=table)
        with owner.begin() as transaction:
            count = sum(transaction.stat(table)["entries"] for table in tables)
        (tmp_path / "compact").mkdir()
        owner.copy(str(tmp_path / "compact"), compact=True)
    for path in (tmp_path, tmp_path / "compact"):
        result = checked(path)
        assert (result.summary.items, result.database.verified) == (count, True)
        assert warning_codes(result) == ["checksum"]


def test_a_value_overwritten_by_a_smaller_one_is_sound(tmp_path):
    path = write_lmdb(tmp_path / "db", [(b"image", bytes(20_000)), (b"image", bytes(5000))])
    assert "1 records" in cli("inspect", path, "--verify").stdout


def test_a_leaf_with_its_neighbours_records_is_refused_by_every_check(tmp_path):
    path = write_lmdb(tmp_path / "db", some_records(1000))
    overwrite(
        path / "data.mdb", 6 * 4096 + 16, (path / "data.mdb").read_bytes()[7 * 4096 + 16 : 8 * 4096]
    )
    copying = ["convert", path, tmp_path / "copy", "--to-type", "minidb"]
    for words in (["run", path, "--checksum"], ["inspect", path, "--verify"], copying):
        assert_refused(cli(*words), 3, "damaged", "out of order")
    assert run(path, passes=1).database.verified is False
    assert cli(*copying, "--limit", 10).returncode == 0


@pytest.mark.parametrize("default", [0, 20_000])
@pytest.mark.parametrize("bit", [0, 6, *range(32, 48)])
def test_no_bit_of_its_node_makes_a_table_vanish(bit, default, tmp_path):
    tables = {b"first": some_records(50), b"second": some_records(60)}
    file = write_lmdb(tmp_path / "db", some_records(default), tables) / "data.mdb"
    content = bytearray(file.read_bytes())
    node = struct.pack("=IHH", 48, 2, 6) + b"second"
    flipped = (int.from_bytes(node, "little") ^ 1 << bit).to_bytes(len(node), "little")
    file.write_bytes(content.replace(node, flipped))
    with pytest.raises(DatabaseError, match="damaged"):
        checked(file) if default and bit < 32 else open_db(file)


def test_a_header_that_brings_back_an_older_state_is_refused(tmp_path):
    path = write_lmdb(tmp_path / "db", some_records(5))
    write_lmdb(path, some_records())
    overwrite(path / "data.mdb", 4096 + 16 + 128 + 1, b"\1")
    with pytest.raises(DatabaseError, match="headers disagree"):
        open_db(path)


def test_a_key_order_of_its_own_is_no_damage_and_hides_no_prefix(engine, tmp_path):
    records = [(b"%d-%04d" % (n % 3, n), b"v" * 50) for n in range(3000)]
    file = write_lmdb(tmp_path / "db", [], {b"t": (records, {"reverse_key": True})}) / "data.mdb"
    # Without its flag, the table is one that a comparator of the writer's has ordered.
    node = struct.pack("=IHH", 48, 2, 1) + b"t" + bytes(4)
    file.write_bytes(file.read_bytes().replace(node + b"\2", node + b"\0"))
    result = checked(file, prefix="1-", engine=engine)
    assert (result.summary.items, warning_codes(result)) == (1000, ["unverified", "checksum"])
