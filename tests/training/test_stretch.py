"""The steady stretch of a trial, on made-up batches whose times are milliseconds."""

import pytest

from dbthroughput.measure.workload import Workload
from dbthroughput.training.stretch import Intervals, steady
from dbthroughput.training.timeline import Batch, StreamFacts


def epoch(waits, step, ends=True):
    batches = [Batch(0, 1, wait * 1e6, not at, step=step * 1e6) for at, wait in enumerate(waits)]
    batches[-1].is_last = ends
    return batches


def milliseconds(batches, /, is_whole=False, **facts):
    found = steady(batches, StreamFacts(file="", line=0, name="", **facts), is_whole)
    return sum(each.nanoseconds for each in found) / len(found) / 1e6


@pytest.mark.parametrize(("length", "expected"), [(100, 20), (1000, 11), (None, 10)])
def test_the_start_of_an_epoch_weighs_as_it_does_in_the_job(length, expected):
    assert milliseconds(epoch([1000] + [0] * 49, 10, ends=False), batches=length) == expected


def test_the_batches_that_workers_make_side_by_side_at_a_start_are_not_taken_for_free():
    """Eight workers take 80 ms for a batch each, and so give one every 10 ms."""
    waits = ([80] + [0] * 7) * 5 + [80]
    facts = {"num_workers": 8, "prefetch_factor": 2, "batches": 10**6}
    assert milliseconds(epoch(waits, 0, ends=False), **facts) == pytest.approx(10, rel=1e-3)


def test_a_queue_that_filled_during_a_slow_first_step_does_not_count():
    batches = epoch([20] + [0] * 4 + [10] * 45, 10, ends=False)
    batches[0].step = 9e9
    assert milliseconds(batches, num_workers=2, prefetch_factor=2) == 20


def test_of_short_epochs_only_whole_ones_after_the_first_count():
    batches = [*epoch([900, 0, 0], 10), *epoch([30, 0, 0], 10), *epoch([30, 0], 10, ends=False)]
    assert milliseconds(batches) == 20


def test_a_stretch_after_a_warm_up_needs_no_start_of_an_epoch():
    assert milliseconds(epoch([1000] + [0] * 49, 10, ends=False)[20:], batches=100) == 10


def test_the_rest_of_an_epoch_is_not_taken_for_its_length():
    batches = epoch([0] * 100, 10)[90:] + epoch([1000] + [0] * 49, 10, ends=False)
    assert milliseconds(batches, batches=100) == 20


def test_all_of_a_job_that_has_ended_counts_but_its_compiling():
    batches = epoch([200] + [0] * 19, 10)
    batches[0].step = 9e9
    assert milliseconds(batches, is_whole=True) == 20


def test_under_accumulation_a_stretch_has_whole_steps():
    batches = epoch([0] * 205, 0, ends=False)
    for batch in batches[7::8]:
        batch.step, batch.has_learnt = 80e6, True
    stretch = steady(batches, StreamFacts(file="", line=0, name=""), False)
    intervals = Intervals.of(stretch, Workload(path=""))
    assert [nanoseconds / samples for samples, nanoseconds in intervals.closed] == [10e6] * 10
    assert intervals.error == pytest.approx(0)


@pytest.mark.parametrize(("batches", "is_full"), [(21, False), (29, False), (30, True), (40, True)])
def test_the_last_of_the_intervals_asked_for_is_as_long_as_the_others(batches, is_full):
    workload = Workload(path="", interval=0.1, repeat=3)
    intervals = Intervals.of(epoch([0] * batches, 10, ends=False), workload)
    assert (intervals.is_full, set(intervals.closed)) == (is_full, {(10, 100e6)})


def test_a_rare_stall_keeps_a_trial_from_settling():
    assert Intervals.of(epoch([0] * 90 + [500] + [0] * 9, 10), Workload(path="")).error > 0.3
