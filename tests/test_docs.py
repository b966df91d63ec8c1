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


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            file = (page.parent / target).resolve() if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", PAGES[file], re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
                assert anchor in slugs, (page.name, anchor)
