import math

import pytest

from dbthroughput import UsageError
from dbthroughput.measure import schedule
from dbthroughput.measure.result import Interval, summarize
from dbthroughput.measure.workload import make_workload

MS = 1_000_000


class FakeLoop:
    """100 records that take 1 ms each, on a clock that also runs between intervals."""

    now = position = 0
    cost = MS

    def read(self, max_items, max_ns, max_passes):
        items = min(max_items, -(-max_ns // MS), 100 * max_passes - self.position)
        start = self.now
        self.now += items * self.cost + 7 * MS
        self.position += items
        return start, items * self.cost, 0, items, items * 10


def timings(loop, **options):
    return list(schedule.timed_intervals(loop, make_workload("db", options)))


@pytest.mark.parametrize(
    ("options", "items"),
    [
        ({}, [250] * 10),
        ({"interval": "10ms", "repeat": 3}, [10] * 3),
        ({"duration": "600ms"}, [250, 250, 100]),
        ({"duration": "500ms"}, [250, 250]),
        ({"report_interval": 40, "duration": "100ms"}, [40, 40, 20]),
        ({"report_interval": 80, "passes": 2}, [80, 80, 40]),
        ({"report_interval": 50, "passes": 1}, [50, 50]),
        ({"passes": 3}, [250, 50]),
    ],
)
def test_how_a_run_is_cut_and_ended(options, items):
    assert [timing[3] for timing in timings(FakeLoop(), **options)] == items


def test_no_interval_takes_no_time():
    loop = FakeLoop()
    loop.cost = 0
    assert [timing[1] for timing in timings(loop, report_interval=5, repeat=2)] == [1, 1]


def test_the_number_of_intervals_is_bounded(monkeypatch):
    monkeypatch.setattr(schedule, "MAX_INTERVALS", 100)
    assert len(timings(FakeLoop(), report_interval=1, passes=1)) == 100
    with pytest.raises(UsageError, match="at most 100 intervals"):
        timings(FakeLoop(), report_interval=1, passes=2)


def test_rates_are_totals_over_time_and_spread_is_weighted():
    intervals = [
        Interval(index=0, start=0, seconds=1, cpu_seconds=1, items=500, bytes=5000),
        Interval(index=1, start=2, seconds=3, cpu_seconds=0.5, items=300, bytes=3000),
    ]
    total = summarize(intervals, wraps=0, crc32=None)
    assert (total.items_per_second, total.bytes_per_second, total.cpu_seconds) == (200, 2000, 1.5)
    assert total.spread == pytest.approx(math.sqrt((300**2 + 3 * 100**2) / 4) / 200)
    assert summarize(intervals[:1], wraps=0, crc32=None).spread is None
