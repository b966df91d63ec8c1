"""Text for a terminal. Warnings are left to the caller, which may send them elsewhere."""

from collections.abc import Sequence

from dbthroughput.document import Document
from dbthroughput.masking import printable
from dbthroughput.measure.result import Result
from dbthroughput.report import run_text
from dbthroughput.report.blocks import Bars, Block, Code, Command, Facts, Grid, Outline, Paragraph
from dbthroughput.report.outlines import outline_of, trends_in


def render(documents: Sequence[Document]) -> str:
    return "\n".join([*map(_outline, trends_in(documents)), *map(_document, documents)])


def _document(document: Document) -> str:
    if isinstance(document, Result):
        return run_text.render(document)
    return _outline(outline_of(document))


def _outline(outline: Outline) -> str:
    parts = [[outline.headline], *filter(None, map(_lines, outline.blocks))]
    return "\n".join("".join(f"{printable(line).rstrip()}\n" for line in part) for part in parts)


def _lines(block: Block) -> list[str]:
    match block:
        case Paragraph():
            return [block.text]
        case Command():
            return [block.caption, f"  {block.text}"]
        case Code():
            return [block.caption, *(f"  {line}" for line in block.lines)]
        case Facts():
            return _columns(list(block.lines.items()), "<<")
        case Bars(only_in_html=False):
            return _lines(block.as_grid())
        case Grid(titles=[]):
            return [block.caption, *(f"  {line}" for line in _columns(block.rows, block.align))]
        case Grid():
            return _columns([block.titles, *block.rows], block.align)
    return []


def _columns(rows: Sequence[Sequence[str]], align: str) -> list[str]:
    """Lines are never wrapped, so that a command in a cell can be copied."""
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{side}{width or ''}" for side, width in zip(align, widths, strict=True)]
    return ["  ".join(map(format, row, formats)) for row in rows]
