from types import SimpleNamespace

import pytest

from dbthroughput import UsageError
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.worker.readers import Schedule

MS = 1_000_000


class FakeLoop:
    """100 records that take 1 ms each, on a clock that also runs between intervals."""

    now = position = passes = 0
    cost = MS

    def __init__(self):
        self.driver = SimpleNamespace(found_nothing=False, passes=lambda: self.passes)

    def read(self, max_items, max_ns, max_passes, enough):
        wanted = min(max_items, -(-max_ns // MS))
        items = min(wanted, 100 * max_passes - self.position)
        start = self.now
        self.now += items * self.cost + 7 * MS
        self.position += items
        # Like the real one, it learns of a pass's end only by trying to read on.
        self.passes = (self.position - (items == wanted)) // 100
        return start, items * self.cost, 0, items, items * 10


def timings(loop, most=1000, pausing=False, **options):
    schedule, found = Schedule(loop, make_workload("db", options), most), []
    while not schedule.finished:
        found += schedule.run_round(None, schedule.end, loop.passes + 1 if pausing else None)
        loop.now += 5000 * MS
    return found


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
@pytest.mark.parametrize("pausing", [False, True])
def test_how_a_run_is_cut_and_ended(options, items, pausing):
    found = timings(FakeLoop(), pausing=pausing, **options)
    assert [(timing[3], round(timing[1] / MS)) for timing in found] == [(n, n) for n in items]
    assert found[-1][0] < 5000 * MS  # no pause is on the axis


def test_no_interval_takes_no_time():
    loop = FakeLoop()
    loop.cost = 0
    assert [timing[1] for timing in timings(loop, report_interval=5, repeat=2)] == [1, 1]


def test_the_number_of_intervals_is_bounded():
    assert len(timings(FakeLoop(), 100, report_interval=1, passes=1)) == 100
    with pytest.raises(UsageError, match="at most"):
        timings(FakeLoop(), 100, report_interval=1, passes=2)
