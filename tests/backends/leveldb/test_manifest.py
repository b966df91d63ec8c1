import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.leveldb.folder import parse_manifest
from dbthroughput.backends.support.log_format import BLOCK_SIZE, Log, frame_record
from dbthroughput.backends.support.shadowing import read_manifest
from dbthroughput.backends.support.varints import encode_varint
from support.databases import plyvel

# Sizes around those that fill a block or leave no room for a header.
sizes = st.integers(0, 50) | st.integers(BLOCK_SIZE - 25, BLOCK_SIZE + 5) | st.just(3 * BLOCK_SIZE)
record_lists = st.lists(sizes.map(lambda size: (b"record" * size)[:size]), min_size=1, max_size=5)
tables = st.tuples(st.integers(0, 6), st.integers(1, 9))
edits = st.lists(
    st.tuples(st.sets(tables), st.dictionaries(tables, st.integers(0, 2**64 - 1))), max_size=8
)


def log_of(records):
    content = b""
    for record in records:
        content += frame_record(record, len(content))
    return content


def records_in(content):
    return list(Log(content, "the log"))


def sizes_in(manifest):
    return {number: table.size for number, table in manifest.tables.items()}


def numbers(*values):
    return b"".join(map(encode_varint, values))


@given(record_lists, st.integers(0, 2 * BLOCK_SIZE))
def test_records_survive_framing_and_zero_padding(records, padding):
    assert records_in(log_of(records) + bytes(padding)) == records


@given(record_lists, st.data())
def test_a_cut_log_gives_exactly_the_whole_records(records, data):
    cut = data.draw(st.integers(0, len(log_of(records))))
    whole = [r for index, r in enumerate(records) if len(log_of(records[: index + 1])) <= cut]
    assert records_in(log_of(records)[:cut]) == whole


@given(record_lists, st.data())
def test_a_flipped_bit_never_gives_a_wrong_record(records, data):
    content = bytearray(log_of(records))
    content[data.draw(st.integers(0, len(content) - 1))] ^= 1 << data.draw(st.integers(0, 7))
    try:
        found = records_in(bytes(content))
    except Fault:
        return
    assert found == records[: len(found)]


@given(edits, st.integers(0, 2**40), st.integers(0, 100))
def test_edits_add_up_and_one_can_be_appended(edits, next_number, padding):
    live, records = {}, [numbers(2, 5, 3, 6, 4, 7)]
    for deleted, added in edits:
        # Additions first in the record: they still take effect last.
        record = b"".join(numbers(7, *table, size) + b"\1a\1z" for table, size in added.items())
        records.append(record + b"".join(numbers(6, *table) for table in deleted))
        live = {table: size for table, size in live.items() if table not in deleted} | added
    manifest = parse_manifest(log_of(records) + bytes(padding))
    assert sizes_in(manifest).keys() == {number for _, number in live}
    assert set(sizes_in(manifest).values()) <= set(live.values())
    changed = parse_manifest(manifest.with_next_file_number(next_number))
    assert (changed.next_file_number, changed.log_number) == (next_number, 5)
    assert sizes_in(changed) == sizes_in(manifest)


@given(st.binary(max_size=30))
def test_any_edit_parses_or_is_refused_with_its_offset(edit):
    start = log_of([numbers(2, 5, 3, 6, 4, 7)])
    content = start + frame_record(edit, len(start))
    try:
        outcome = parse_manifest(content).content
    except Fault as fault:
        outcome = str(fault)
    assert outcome == content or f"offset {len(start)} " in outcome


def test_data_behind_zeros_is_damage():
    with pytest.raises(Fault, match="damaged at offset 10"):
        records_in(log_of([b"one"]).ljust(BLOCK_SIZE, b"\0") + log_of([b"two"]))


def test_agrees_with_the_engine_on_a_manifest_of_several_blocks(tmp_path):
    database = plyvel.DB(str(tmp_path), create_if_missing=True)
    for index in range(12):
        key = (b"%02d" % (index * 5 % 8)).ljust(9000, b"k")
        database.put(key, b"value")
        database.compact_range(start=key, stop=key)
    listed = re.findall(rb"^ (\d+):(\d+)\[", database.get_property(b"leveldb.sstables"), re.M)
    database.close()
    content = read_manifest(tmp_path)[1]
    assert len(content) > 3 * BLOCK_SIZE
    assert sizes_in(parse_manifest(content)) == {int(n): int(size) for n, size in listed}
