"""When the hook reads a process's memory, on a clock that the test controls."""

import pytest

from dbthroughput.training.hook import memory


class Process:
    """It grows by 10 MB in each tick of 0.2 s, and reading its memory takes 5 ms."""

    now = cpu = size = 0

    def __init__(self, monkeypatch):
        monkeypatch.setattr(memory, "perf_counter", lambda: self.now)
        monkeypatch.setattr(memory, "thread_time", lambda: self.cpu)
        monkeypatch.setattr(memory, "getrusage", lambda _: self)
        monkeypatch.setattr(memory, "_private_bytes", self.read)

    ru_minflt, ru_maxrss = property(lambda self: self.size // 4096), 0

    def read(self):
        self.cpu += 0.005
        return self.size

    def readings(self, gauge, seconds, growth=10**7):
        found = set()
        for _ in range(5 * seconds):
            self.now, self.size = self.now + 0.2, self.size + growth
            if gauge.update():
                assert gauge.bytes == self.size
                found.add(gauge.bytes)
        return len(found)


@pytest.fixture
def process(monkeypatch):
    return Process(monkeypatch)


def test_a_short_job_has_all_its_growth_read(process):
    assert process.readings(memory.Gauge(is_first_pass=True), 5) == 25


def test_later_on_reading_takes_a_small_share_of_the_time(process):
    process.readings(gauge := memory.Gauge(is_first_pass=True), 10)
    before = process.cpu
    assert process.readings(gauge, 100) > 10
    assert process.cpu - before < 0.003 * 100


def test_memory_that_stands_still_is_not_read_again(process):
    process.readings(gauge := memory.Gauge(is_first_pass=True), 1)
    before = process.cpu
    assert (process.readings(gauge, 5, growth=0), process.cpu) == (1, before)


def test_a_worker_of_a_short_later_epoch_is_not_read(process):
    assert (process.readings(memory.Gauge(is_first_pass=False), 1), process.cpu) == (0, 0)
