"""pyinstrument, which sees Python frames and charges native time to their caller."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import pyinstrument
from pyinstrument import renderers

from dbthroughput.measure.messages import Profiled

# By default installed packages are folded away, and they are all there is to see.
_RENDERERS: dict[str, Callable[[], renderers.Renderer]] = {
    "html": renderers.HTMLRenderer,
    "pstats": lambda: renderers.PstatsRenderer(show_all=True),
    "speedscope": lambda: renderers.SpeedscopeRenderer(show_all=True),
    "text": lambda: renderers.ConsoleRenderer(show_all=True, unicode=True),
}


class Profiler:
    def __init__(
        self, output_format: str, resources: ExitStack, lifeline: int, children: bool
    ) -> None:
        self._renderer = _RENDERERS[output_format]()
        self._profiler = pyinstrument.Profiler(async_mode="disabled")

    @contextmanager
    def sampling(self) -> Iterator[None]:
        self._profiler.start()
        try:
            yield
        finally:
            self._profiler.stop()

    def finish(self) -> Profiled:
        session = self._profiler.last_session
        if session is None:  # stopped before the first read
            return Profiled(b"", sampled=False)
        # pstats output is binary data, smuggled in a string.
        content = self._renderer.render(session).encode("utf-8", "surrogateescape")
        return Profiled(content, session.sample_count > 0)
