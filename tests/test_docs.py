import re

from dbthroughput.measure.workload import OPTIONS, flag_of
from support.commands import PROJECT, cli
from support.databases import some_records, write_lmdb

PAGES = {page: page.read_text() for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]}


def test_the_python_examples_run(tmp_path):
    write_lmdb(tmp_path / "train.lmdb", some_records())
    examples = re.findall(r"```python\n(.*?)```", "".join(PAGES.values()), re.DOTALL)
    assert examples
    for example in examples:
        done = cli("-c", example, program="python", cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")


def test_every_option_is_documented():
    text = "".join(PAGES.values())
    assert [name for name in OPTIONS if f"`{flag_of(name)}" not in text] == []
