import pytest

from dbthroughput.system.queuing import CoreTime


@pytest.mark.parametrize(
    ("running", "queued", "stepping", "share"),
    [(4, 4, 8, 0.5), (8, 0.1, 8, None), (0.1, 4, 8, None), (8, 4, 1, None), (9, 20, 8, 0.9)],
    ids=["competing", "alone", "waking late", "busy with the hand-off", "many threads"],
)
def test_only_steps_that_compete_for_cores_count_as_queuing(running, queued, stepping, share):
    assert CoreTime(running, queued).step_queuing(10, stepping) == share
