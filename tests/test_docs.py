import re

from support.commands import PROJECT

PAGES = {page: page.read_text() for page in [PROJECT / "README.md", *PROJECT.glob("docs/*.md")]}


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
            file = (page.parent / target).resolve() if target else page
            assert file.exists(), (page.name, target)
            if anchor:
                titles = re.findall(r"^#+ (.*)", PAGES[file], re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in titles]
                assert anchor in slugs, (page.name, anchor)


def test_the_manual_names_only_options_that_exist():
    known = set(re.findall(r"--[a-z-]+", PAGES[PROJECT / "docs/reference.md"]))
    foreign = {"--adapter", "--cap-add", "--input", "--report", "--use", "--num"}
    assert set(re.findall(r"--[a-z][a-z-]+", "".join(PAGES.values()))) - known == foreign
