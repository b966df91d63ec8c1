import pytest

from dbthroughput.system.core_time import CoreTime


@pytest.mark.parametrize(
    ("running", "queued", "waiting", "share"),
    [
        (4, 4, 0.2, 0.5),
        (8, 0.1, 0.2, None),
        (0.1, 4, 0.2, None),
        (8, 4, 0.9, None),
        (9, 20, 0, 0.9),
    ],
    ids=["competing", "alone", "waking late", "busy with the hand-off", "many threads"],
)
def test_only_steps_that_compete_for_cores_count_as_queuing(running, queued, waiting, share):
    assert CoreTime(running, queued, elapsed=10).step_queuing(waiting) == share


@pytest.mark.parametrize(
    ("running", "awake", "waiting", "has_workers", "cores"),
    [
        (20, 10, 0.5, False, 2),
        (5, 5, 0.5, True, 1),
        (18, 5, 0.5, False, None),
        (0, 0, 0, True, None),
    ],
    ids=["two threads", "one", "a pool spins while the step sleeps", "unseen"],
)
def test_the_cores_of_a_step(running, awake, waiting, has_workers, cores):
    assert CoreTime(running, 0, awake, 10).step_cores(waiting, has_workers) == cores
