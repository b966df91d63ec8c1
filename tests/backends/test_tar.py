import gzip
import io
import pickle
import tarfile
from pathlib import Path

import msgpack
import numpy as np
import pytest
from PIL import Image
from webdataset import TarWriter, tariterators

from dbthroughput import DatabaseError, open_db, run
from dbthroughput.records.recognition import AnyCodec
from support.commands import assert_refused, cli
from support.databases import ENGINES, crc_of, some_records, tar_bytes, write_lmdb, write_minidb


def write(path, members, **settings):
    path.write_bytes(tar_bytes(members, **settings))
    return path


def records_of(path):
    with open_db(path) as database:
        return list(database.cursor())


def our_samples(path):
    return [
        {"__key__": key.decode(), **{k[1:].lower(): v for k, v in msgpack.unpackb(value).items()}}
        for key, value in records_of(path)
    ]


def their_samples(path):
    with path.open("rb") as stream:
        files = tariterators.tar_file_expander([{"url": "", "stream": stream}])
        samples = list(tariterators.group_by_keys(files))
    return [{k: v for k, v in each.items() if k != "__url__"} for each in samples]


def special(name, kind):
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, "a.jpg"
    return info


NAMES = [
    *("a.jpg", "a.Seg.PNG", "README", "a.cls", "__meta__/x.json", "b.cls", "a.jpg"),
    *("./v1.0/c.txt", "./v1.0/c.", "./v1.0/.hidden", "d/.hidden", "._a.jpg", "__x.y__", "é.txt"),
    *(f"{'folder/' * 20}long.{ending}" for ending in ("a", "b")),
]
MEMBERS = [
    special("folder.d", tarfile.DIRTYPE),
    *((name, b"x" * 300 * size) for size, name in enumerate(NAMES)),
    special("link.jpg", tarfile.SYMTYPE),
]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_samples_are_those_that_webdataset_finds(format, tmp_path):
    path = write(tmp_path / "db", MEMBERS, format=format)
    assert our_samples(path) == their_samples(path)
    assert len(our_samples(path)) == 7


@pytest.mark.parametrize("engine", ENGINES)
def test_every_way_of_reading_gives_the_same_samples(engine, tmp_path):
    records = records_of(path := write(tmp_path / "db", MEMBERS))
    (packed := tmp_path / "packed").write_bytes(gzip.compress(path.read_bytes()))
    for each in (path, packed):
        result = run(each, engine=engine, passes=2, checksum=True)
        assert result.summary.crc32 == crc_of(records * 2)
        assert any("'README'" in warning.message for warning in result.warnings)
    in_order = {"order": "blocks", "block_size": 99, "prefetch": 3}
    assert run(path, engine=engine, passes=1, checksum=True, **in_order).summary.crc32 == crc_of(
        records
    )


TWO = tar_bytes([("a.x", b"1"), ("b.x", b"2")], tarfile.USTAR_FORMAT)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TWO[:1024], "lacks its closing zeros"),
        (TWO[:1540], "truncated in a member"),
        (TWO[:1024] + bytes(512) + TWO[1536:], "data follows its closing zeros"),
        (TWO + TWO, "joined with cat"),
        (TWO.replace(b"b.x", b"c.x"), "fails its checksum"),
        (tar_bytes([("a.x", b""), ("a.X", b"")]), "'a.X' repeats a field"),
        (tar_bytes([("a" * 5000 + ".x", b"")]), "over 4,096 bytes"),
        (tar_bytes([special("a.x", tarfile.GNUTYPE_SPARSE)], tarfile.GNU_FORMAT), "is sparse"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_faulty_tar_is_refused(content, cause, compress, tmp_path):
    (path := tmp_path / "db").write_bytes(compress(content))
    with pytest.raises(DatabaseError, match=cause):
        records_of(path)


def test_a_round_trip_keeps_keys_and_values_and_webdataset_reads_the_tar(tmp_path):
    lookalikes = [
        b"\xde",
        b"\xde\0\0",
        b"\xde\0\1\xda\0\4.bin\xc6\0\0\0\1x",
        b"\xde\0\1\xa2.a\xc4\1x",
    ]
    records = [(b"%d" % n, value) for n, value in enumerate([b"", *lookalikes])]
    records += [
        (b"a.b/" + b"c" * 400, b"long"),
        *some_records(20),
        ("é".encode(), b"text"),
        (b"\xff", b"binary"),
    ]
    source = write_lmdb(tmp_path / "db", records)
    assert cli("convert", source, tmp_path / "tar", "--to-type", "tar").returncode == 0
    assert cli("convert", tmp_path / "tar", tmp_path / "back", "--to-type", "lmdb").returncode == 0
    assert records_of(tmp_path / "back") == records
    assert [each["bin"] for each in their_samples(tmp_path / "tar")] == [
        value for _, value in records
    ]


def test_members_come_back_from_a_trip_through_another_format(tmp_path):
    source = write(tmp_path / "db", MEMBERS)
    copying = ["convert", source, tmp_path / "mini", "--to-type", "minidb"]
    assert_refused(cli(*copying), 3, "would lose 'README', '__meta__/x.json'", "--exclude")
    left_out = ["README", "__*", "./v1.0/.hidden", "._a.jpg", "link.jpg"]
    done = cli(*copying, *(word for name in left_out for word in ("--exclude", name)))
    assert "[skipped-members]" in done.stderr
    assert (
        cli("convert", tmp_path / "mini", tmp_path / "back.tgz", "--to-type", "tar").returncode == 0
    )
    assert (tmp_path / "back.tgz").read_bytes().startswith(b"\x1f\x8b")
    assert their_samples(tmp_path / "back.tgz") == their_samples(source)


@pytest.mark.parametrize("key", [b"a.jpg", b"a\0b", b"../a", b"/a", b"__meta__/a", b"first"])
def test_a_key_that_would_not_come_back_is_refused_by_name(key, tmp_path):
    source = write_minidb(tmp_path / "db", [(b"first", b"1"), (key, b"2")])
    done = cli("convert", source, tmp_path / "tar", "--to-type", "tar")
    assert (done.returncode, repr(key)[1:] in done.stderr) == (3, True)
    assert (
        cli("convert", source, tmp_path / "tar", "--to-type", "tar", "--renumber").returncode == 0
    )


def test_fields_are_decoded_by_their_endings(tmp_path):
    pixels = np.arange(24, dtype="u1").reshape(2, 4, 3)
    Image.fromarray(pixels).save(ppm := io.BytesIO(), "PPM")
    plain = {
        "cls": 3,
        "txt": "é",
        "json": {"a": [1]},
        "txt.gz": "zipped",
        "pyd": (1, 2),
        "flac": b"fLaC",
    }
    arrays = {"png": pixels, "npy": pixels, "ppm": ppm.getvalue()}
    with (path := tmp_path / "db").open("wb") as file, TarWriter(file) as writer:
        writer.write({"__key__": "a", **plain, **arrays})
    content = AnyCodec().decode(records_of(path)[0][1], None).content
    assert all(np.array_equal(content.pop(name), pixels) for name in arrays)
    assert content == plain
    (warning,) = (
        x for x in run(path, decode="auto", passes=1).warnings if x.code == "undecoded-fields"
    )
    assert "'flac'." in warning.message


def test_a_field_that_needs_code_is_left_to_a_function(tmp_path):
    path = write(tmp_path / "db", [("a.pyd", pickle.dumps(Path("x")))])
    with pytest.raises(DatabaseError, match=r"field 'pyd'.* msgpack\+FILE.py:FUNCTION"):
        run(path, decode="auto", passes=1)
    (tmp_path / "own.py").write_text("def size(fields):\n    return len(fields['.pyd'])\n")
    assert run(path, decode=f"msgpack+{tmp_path}/own.py:size", passes=1).summary.items == 1


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_hard_links_and_the_case_of_names_survive(compress, format, engine, tmp_path):
    def link(name, target):
        info = special(name, tarfile.LNKTYPE)
        info.linkname = target
        return info

    long = "folder/" * 20 + "0"
    members = [(f"{long}.JPEG", b"first"), (f"{long}.cls", b"7"), link("1.bin", f"{long}.cls")]
    members += [link("2.JPEG", f"{long}.JPEG"), link("2.cls", "1.bin")]
    path = write(tmp_path / "db", members, format=format)
    path.write_bytes(compress(path.read_bytes()))
    total = run(path, engine=engine, passes=1, checksum=True).summary
    assert total.crc32 == crc_of(records_of(path))
    assert cli("convert", path, tmp_path / "copy.tar", "--to-type", "tar").returncode == 0
    with tarfile.open(tmp_path / "copy.tar") as copy:
        assert [(each.name, copy.extractfile(each).read()) for each in copy] == [
            *members[:2],
            *[("1.bin", b"7"), ("2.JPEG", b"first"), ("2.cls", b"7")],
        ]
    assert run(tmp_path / "copy.tar", order="shuffle", passes=1).summary.bytes == total.bytes


def test_a_hard_link_to_nothing_is_refused(tmp_path):
    path = write(tmp_path / "db", [special("b.jpg", tarfile.LNKTYPE)])
    assert_refused(cli("run", path), 3, "'b.jpg' is a hard link to 'a.jpg'")
