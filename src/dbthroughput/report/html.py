"""One page that needs no other file, and runs no script."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from dbthroughput.document import Document
from dbthroughput.report.charts import Painter
from dbthroughput.report.outlines import outline_of, trends_in
from dbthroughput.report.terminal import printable


def render(documents: Sequence[Document]) -> str:
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(str(value)),
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    painter = Painter()
    return environment.from_string(files(__package__).joinpath("page.jinja").read_text()).render(
        outlines=[*trends_in(documents), *map(outline_of, documents)],
        kind_of=lambda value: type(value).__name__,
        draw=lambda chart, inches: Markup(painter.draw(chart, inches)),
    )
