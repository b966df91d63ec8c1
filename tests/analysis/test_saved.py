import json
import os
import re

import pytest

from dbthroughput import DatabaseError, compare
from dbthroughput.analysis.saved import load_documents
from dbthroughput.report.outputs import FORMATS, FORMATS_OF_ANY_DOCUMENT, Outputs
from support.commands import assert_refused, cli
from support.databases import write_minidb
from support.results import MODEL, SAVED, save

FILES = sorted(SAVED.glob("schema1-*.json"))
every_file = pytest.mark.parametrize("file", FILES, ids=[file.stem for file in FILES])


def contains(whole, part):
    if isinstance(part, dict):
        return all(contains(whole[name], member) for name, member in part.items())
    if isinstance(part, list):
        return all(contains(*pair) for pair in zip(whole, part, strict=True))
    return whole == part


@every_file
def test_a_file_of_schema_1_opens_whole_and_renders_in_every_format(file):
    """Never regenerate these files: every release must read them as they are."""
    documents = load_documents(file)
    stored = re.sub(r'"prefix": ?null', '"prefix": []', file.read_text())
    assert contains(documents[0].to_dict(), json.loads(stored))
    for name in FORMATS_OF_ANY_DOCUMENT if documents[0].kind == "inspect" else FORMATS:
        outputs = Outputs(name, [], "{path}" if name == "template" else None)
        is_one_screen = name == "text" and re.search("(job|loader)-explain", file.name)
        assert ("times" if is_one_screen else "train.lmdb") in outputs.render(name, documents)


@every_file
def test_a_file_cut_anywhere_is_refused(file, tmp_path):
    content = file.read_bytes().rstrip()
    (tmp_path / "cut").write_bytes(content)
    for size in reversed([*range(500), *range(500, len(content), 499), len(content) - 1]):
        os.truncate(tmp_path / "cut", size)
        with pytest.raises(DatabaseError, match="not valid JSON"):
            load_documents(tmp_path / "cut")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_unknown_fields_and_an_editors_encoding_do_no_harm(encoding, tmp_path):
    content = MODEL.to_dict()
    content["later"] = content["summary"]["later"] = content["workload"]["later"] = [1]
    (tmp_path / "r.json").write_text(json.dumps(content, indent=1), encoding, newline="\r\n")
    assert load_documents(tmp_path / "r.json") == [MODEL]


def changed(part, **changes):
    content = MODEL.to_dict()
    return json.dumps(content | {part: content[part] | changes})


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        ('{"results": []}', "not a dbthroughput result file"),
        ("[]", "not a dbthroughput result file"),
        ("name,rate\n", "not a dbthroughput result file"),
        ("\udcff\udcfe\udcfd", "not a dbthroughput result file"),
        ("[" * 100_000, "not a dbthroughput result file"),
        ('{"schema": 2, "kind": "run"}', "newer schema 2"),
        ('{"schema": 1, "kind": "dance"}', "'dance'"),
        ('{"schema": 1, "kind": "run"}', "damaged: Object missing required field"),
        (json.dumps(MODEL.to_dict() | {"runs": []}), "length >= 1 - at `$.runs`"),
        (changed("summary", items="many"), "$.summary.items"),
        (changed("summary", seconds=0), "> 0.0 - at `$.summary.seconds`"),
        (changed("summary", spread=float("nan")), "`$.summary.spread` is out of range"),
    ],
    ids=range(12),
)
def test_a_bad_file_gets_status_3_and_its_cause(content, fragment, tmp_path):
    bad = tmp_path / "bad.json"
    bad.write_text(content, errors="surrogateescape")
    assert_refused(cli("report", bad), 3, bad, fragment)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(1 << 40)
    assert_refused(cli("report", tmp_path / "huge.json"), 3, "512 MiB")


def test_a_result_is_known_by_its_content_and_a_minidb_is_not_taken_for_one(tmp_path):
    saved = save(tmp_path / "result", MODEL)
    assert compare(saved, saved).method == "unpaired"
    minidb = write_minidb(tmp_path / "db", [(b"k" * ord("{"), b"v")])
    assert_refused(cli("compare", saved, minidb), 2, "is a database")


def test_a_trailing_comma_is_named_with_its_line(tmp_path):
    (tmp_path / "r.json").write_text('{\n"schema": 1,\n}')
    assert_refused(cli("report", tmp_path / "r.json"), 3, "not valid JSON", "line ")


def test_an_older_workload_gets_a_list_of_prefixes_and_its_flags_as_options(tmp_path):
    content = json.loads((SAVED / "schema1-run.json").read_text())
    content["workload"] |= {"prefix": "a", "readahead": "off", "verify_checksums": True}
    (tmp_path / "r.json").write_text(json.dumps(content))
    workload = load_documents(tmp_path / "r.json")[0].workload
    assert (workload.prefix, workload.readahead, workload.verify_checksums) == (("a",), "off", True)
    assert workload.option == {"lock": "auto", "readahead": "off", "verify_checksums": "on"}
