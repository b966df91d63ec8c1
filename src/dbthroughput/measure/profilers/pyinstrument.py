"""pyinstrument, which sees Python frames and charges native time to their caller."""

from collections.abc import Callable

from pyinstrument import Profiler, renderers

from dbthroughput.measure.profilers import Profile

# By default installed packages are folded away, and they are all there is to see.
_RENDERERS: dict[str, Callable[[], renderers.Renderer]] = {
    "html": renderers.HTMLRenderer,
    "pstats": lambda: renderers.PstatsRenderer(show_all=True),
    "speedscope": lambda: renderers.SpeedscopeRenderer(show_all=True),
    "text": lambda: renderers.ConsoleRenderer(show_all=True, unicode=True),
}


def record(work: Callable[[], None], output_format: str) -> Profile:
    profiler = Profiler(async_mode="disabled")
    profiler.start(target_description="The timed loop of dbthroughput")
    try:
        work()
    finally:
        session = profiler.stop()
    rendered = _RENDERERS[output_format]().render(session)
    # pstats output is binary data, smuggled in a string.
    return Profile(rendered.encode("utf-8", "surrogateescape"), session.sample_count > 0)
