import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput import run
from dbthroughput.measure.drivers.histogram import Histogram
from dbthroughput.measure.result import Interval, percentiles, spread, steps

durations = st.lists(st.integers(0, 50).flatmap(lambda bits: st.integers(1, 2**bits)), min_size=1)


@given(st.lists(durations, min_size=1, max_size=4))
def test_merged_percentiles_are_within_two_percent(readers):
    histograms = [Histogram() for _ in readers]
    for histogram, samples in zip(histograms, readers, strict=True):
        for sample in samples:
            histogram.add(sample)
    buckets = [bucket for histogram in histograms for bucket in histogram.buckets()]
    found = percentiles(buckets, max(histogram.largest for histogram in histograms))
    exact = sorted(sample for samples in readers for sample in samples)
    for name, per_mille in {"p50": 500, "p90": 900, "p99": 990, "p999": 999, "max": 1000}.items():
        rank = -(-len(exact) * per_mille // 1000)
        assert getattr(found, name) == pytest.approx(exact[rank - 1] / 1e9, rel=0.02, abs=0)


def test_latency_is_merged_across_workers_and_only_on_request(plugin, minidb):
    plugin(
        "slow",
        """
        class Plugin(Backend):
            def open_cursor(self, table):
                return Cursor.over(lambda: ((b"%d" % n, b"v") for n in range(200)))
            def getter(self, table):
                return lambda key: time.sleep(0.05 * (key == b"7")) or b"v"
        """,
    )
    options = {"type": "slow", "order": "shuffle", "workers": 2, "threads": 2, "passes": 1}
    latency = run(minidb, latency=True, **options).summary.latency
    assert 0 < latency.p50 <= latency.p90 <= latency.p99 <= latency.p999 <= latency.max
    assert latency.p999 >= 0.049  # the one slow read in 200, whichever reader had it
    assert run(minidb, **options).summary.latency is None


def test_spread_is_weighted_by_time_and_adds_readers_up():
    def interval(worker, seconds, items):
        return Interval(
            worker=worker, index=0, start=0, seconds=seconds, cpu_seconds=0, items=items, bytes=0
        )

    one = [interval(0, 1, 500), interval(0, 3, 300)]
    assert spread(steps(one)) == pytest.approx(math.sqrt((300**2 + 3 * 100**2) / 4) / 200)
    assert spread(steps(one[:1])) is None
    assert spread(steps([*one, interval(1, 1, 100), interval(1, 3, 1500)])) == 0
