"""What to tell people of each kind of document, with a file for each kind."""

from importlib import import_module

from dbthroughput.document import Document
from dbthroughput.report.blocks import Outline


def outline_of(document: Document) -> Outline:
    outline: Outline = import_module(f"{__name__}.{document.kind}").outline(document)
    return outline
