import resource
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput import run
from dbthroughput.backends.faults import Fault
from dbthroughput.backends.minidb.backend import MiniDbTable
from dbthroughput.backends.minidb.format import encode_record, parse_records
from dbthroughput.backends.minidb.native_cursor import MiniDbCursor
from dbthroughput.measure.compiled.loop import UNLIMITED, Loop
from dbthroughput.measure.drivers.records import RecordDriver, Wraparound
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.worker.shares import Selection
from support.commands import assert_refused, cli
from support.databases import crc_of, minidb_bytes, overwrite, write_minidb

fields = st.binary(min_size=1, max_size=40)
record_lists = st.lists(st.tuples(fields, fields), min_size=1, max_size=12)


def parse_natively(content):
    records = []
    wraparound = Wraparound(Selection(make_workload("db", {})).scan([MiniDbCursor(content)]))
    Loop(RecordDriver(wraparound, observe=lambda *record: records.append(record))).read(
        UNLIMITED, UNLIMITED, 1
    )
    return records


def parse_in_steps(content):
    table = MiniDbTable(content)
    return [(key, table.value()) for key in table.steps(None, False, False)]


def outcomes(content):
    """The records or the complaint, on which all parsers must agree."""
    found = []
    for parse in (parse_records, parse_natively, parse_in_steps):
        try:
            found.append(list(parse(content)))
        except Fault as fault:
            found.append(str(fault))
    assert found[0] == found[1] == found[2]
    return found[0]


@given(record_lists)
def test_round_trip(records):
    assert b"".join(encode_record(*record) for record in records) == minidb_bytes(records)
    assert outcomes(minidb_bytes(records)) == records


@given(record_lists, st.data())
def test_a_cut_inside_a_record_names_its_offset(records, data):
    whole = minidb_bytes(records[:-1])
    cut = data.draw(st.integers(len(whole) + 1, len(minidb_bytes(records)) - 1))
    assert f"offset {len(whole)} is truncated" in outcomes(minidb_bytes(records)[:cut])


@given(record_lists, st.data())
def test_after_any_change_the_records_account_for_every_byte_or_it_is_refused(records, data):
    content = bytearray(minidb_bytes(records))
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    outcome = outcomes(bytes(content))
    assert "offset" in outcome if isinstance(outcome, str) else minidb_bytes(outcome) == content


@pytest.mark.parametrize("lengths", [(-1, 5), (5, -(2**31)), (0, 5), (2**31 - 1, 2**31 - 1)])
def test_a_bad_length_is_refused_without_allocating_it(lengths, minidb, engine):
    overwrite(minidb, 119 * 300, struct.pack("<ii", *lengths))
    done = cli(
        *("run", minidb, "--engine", engine),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30)),
    )
    assert_refused(done, 3, minidb, "offset 35700", f"key of {lengths[0]}")


def test_written_order_and_repeated_keys_are_kept(tmp_path, engine):
    records = [(b"b", b"1"), (b"a", b"2"), (b"b", b"3")]
    path = write_minidb(tmp_path / "db", records)
    assert run(path, engine=engine, passes=1, checksum=True).summary.crc32 == crc_of(records)
