import pytest

from dbthroughput.system.core_time import CoreTime


@pytest.mark.parametrize(
    ("stepping", "queued", "waiting", "share"),
    [
        (4, 4, 0.2, 0.5),
        (8, 0.1, 0.2, None),
        (0.1, 4, 0.2, None),
        (0.1, 4, 0.5, None),
        (5, 20, 0, 0.9),
    ],
    ids=["competing", "alone", "waking late", "busy with the hand-off", "many threads"],
)
def test_only_steps_that_compete_for_cores_count_as_queuing(stepping, queued, waiting, share):
    assert CoreTime(8, queued, 10, 10, stepping).step_queuing(waiting) == share


@pytest.mark.parametrize(
    ("running", "awake", "stepping", "cores"),
    [(20, 10, 5, 2), (5, 5, 5, 1), (18, 5, 0.1, None), (5, 5, 0.1, None), (0, 0, 5, None)],
    ids=["two threads", "one", "a pool spins", "only the hand-off computes", "unseen"],
)
def test_the_cores_of_a_step(running, awake, stepping, cores):
    assert CoreTime(running, 0, awake, 10, stepping).step_cores(waiting=0.5) == cores
