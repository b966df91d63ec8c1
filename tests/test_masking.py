"""Secrets reach the user's loader, and nothing that we write."""

import json
import re
import shlex

import pytest

from dbthroughput import Error, masking, run
from dbthroughput.masking import masked, masked_command
from dbthroughput.report.outputs import FORMATS
from support.commands import cli
from support.results import result_of, save

URL = "https://ann:hunter2pw@host/{0..1}.tar?X-Amz-Signature=c0ffee1234&v=1"
SECRETS = ("hunter2pw", "c0ffee1234", "open sesame", "sesame")
FLAGS = ["--loader-arg", "api_token=open sesame", "--loader-arg", "max_tokens=512", "--passes", 1]
USER_CODE = f"""
def loader(path, api_token, max_tokens):
    assert (path, api_token) == ({URL!r}, "open " + "sesame".lower())
    return [["a"]]
def failing(path, api_token, max_tokens):
    raise PermissionError(f"{{api_token}} may not read {{path}}")
"""


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(masking, "_known", set())
    (tmp_path / "mine.py").write_text(USER_CODE)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("postgres://ann:p@ss@host/db", "postgres://ann:***@host/db"),
        ("https://ghp_abc@host/a@b", "https://***@host/a@b"),
        ("see 'https://h/a?sig=x%2F&se=1', then", "see 'https://h/a?sig=***&se=***', then"),
        ("--loader-arg token=abc --x", "--loader-arg token=*** --x"),
        ("'dbPassword=a b' next", "'dbPassword=***' next"),
        ("--vary loader-arg=aws_access_key_id=A,B", "--vary loader-arg=aws_access_key_id=***"),
        ('options={"secret": "a b", "region": "x"}', 'options={"secret": "***", "region": "x"}'),
        ("header=Authorization: Bearer a.b", "header=Authorization: Bearer ***"),
        ("t/sort_key=1/part-00000.parquet", "t/sort_key=1/part-00000.parquet"),
        ("key=0123456789abcdef0", "key=***"),
        *((same, same) for same in ["s3://b/part-?.tar", "key=image max_tokens=5 tokenizer=bert"]),
        *((same, same) for same in ["pad_token=<pad> use_auth_token=true", "year=2020/a.parquet"]),
    ],
)
def test_what_is_masked(text, expected):
    assert masked(text) == masked(expected) == expected


@pytest.mark.parametrize(
    "line",
    [
        'HF_TOKEN="<abc>" python train.py',
        "A=1 HF_TOKEN='<a b>' python train.py; echo done",
        """sh -c 'python train.py --token="<abc>" --epochs 3'""",
        """bash -lc "cd x && API_KEY=\\"<a b>\\" python train.py --password '<c d>'" """,
        "curl -u ann:<abc> -s host | python train.py",
        "curl --user='ann:<a b>' -uann:<abc>",
        'curl -H "X-API-Key: <abc>" -H "Authorization: Basic <abc>" -H "Accept: text/csv"',
        "python train.py SOLVER.LR 0.1 WANDB.API_KEY <abc> MODEL.KEY image",
        "python train.py +logger.api_key=<abc> --openai-key <sk0123456789abcdefgh>",
        "python train.py --cache-key 0123456789abcdef0123 --text-key a_long_name_of_a_field",
        'HF_TOKEN=$HF_TOKEN docker run -u 1000:1000 image --token "$(cat token)"',
    ],
)
def test_a_command_is_split_as_a_shell_would(line):
    """Each secret stands between < and >."""
    expected = re.sub("<.*?>", "***", line)
    for _ in range(3):
        assert masked_command(re.sub("[<>]", "", line)) == masked_command(expected) == expected
        line, expected = (f"sh -c {shlex.quote(each)}" for each in (line, expected))


def test_prose_keeps_the_word_after_a_name():
    text = "The job's AWS_SESSION_TOKEN has expired, and it's no use: token: renew it"
    assert masked(text) == text


@pytest.mark.parametrize(
    "command", [["run", URL], ["sweep", URL, "--runs", 1]], ids=["run", "sweep"]
)
def test_no_output_has_a_secret(command, tmp_path):
    outputs = [word for name in FORMATS for word in ("--output", f"{name}:{name}.out")]
    done = cli(*command, "--loader", "mine:loader", *FLAGS, *outputs, "--template", "{command}")
    assert done.returncode == 0, done.stderr
    texts = [done.stdout, done.stderr, *(x.read_text() for x in tmp_path.glob("*.out"))]
    assert len(texts) == 2 + len(FORMATS)
    assert [secret for secret in SECRETS if secret in "".join(texts)] == []
    assert "max_tokens=512" in json.loads((tmp_path / "json.out").read_text())["command"]


def test_no_error_has_a_secret():
    done = cli("run", URL, "--loader", "mine:failing", *FLAGS)
    assert "*** may not read https://ann:***@host/{0..1}.tar?X-Amz-Signature=***" in done.stderr
    with pytest.raises(Error) as caught:
        run(URL, loader="mine:failing", loader_arg={"api_token": "open sesame", "max_tokens": 1})
    texts = done.stderr + str(caught.value) + "".join(caught.value.__notes__)
    assert [secret for secret in SECRETS if secret in texts] == []


def test_a_report_masks_what_an_earlier_release_saved(tmp_path):
    path = save(tmp_path / "old.json", result_of([100], loader="m:f", loader_arg={"name": "abc"}))
    path.write_text(
        path.read_text().replace('"name": "abc"', '"token": "abc"').replace("name=", "token=")
    )
    for name in ("json", "csv", "markdown"):
        assert "abc" not in cli("report", path, "--format", name).stdout


def test_a_step_summary_is_appended_to(minidb, tmp_path, monkeypatch):
    (summary := tmp_path / "summary").write_text("earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert cli("run", minidb, "--passes", 1, "--output", "markdown:summary").returncode == 0
    assert summary.read_text().startswith("earlier\n\n### Read rate")
