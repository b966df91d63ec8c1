"""Whether another number of workers keeps a real DataLoader's data."""

import textwrap
from pathlib import Path

import pytest

from dbthroughput.analysis.comparison import Terms, judge
from dbthroughput.experiments.compare import _with_data
from dbthroughput.measure.options import make_workload
from dbthroughput.measure.plan import make_plan
from dbthroughput.measure.runs import SameData
from dbthroughput.measure.shared_setup import Listener
from dbthroughput.training.messages import Epoch, Trial
from dbthroughput.training.same_data import compare_data, judge_epochs
from dbthroughput.training.trials import Trials
from support.jobs import PYTHON, write_script
from support.results import around, result_of

pytestmark = pytest.mark.torch

SOURCE = """
    import multiprocessing, os, random, numpy, torch
    from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

    multiprocessing.set_start_method("fork", force=True)

    class Rows(Dataset):
        def __init__(self, sample):
            self.sample, self.chance = sample, numpy.random.default_rng()
            self.file = open(__file__, "rb", 0)
        def __len__(self): return 200
        def __getitem__(self, i): return self.sample(self, i)

    class Stream(IterableDataset):
        def __init__(self, samples): self.samples, self.chance = samples, random.Random()
        def __iter__(self):
            worker = get_worker_info()
            place = (worker.id, worker.num_workers) if worker else (0, 1)
            return iter(self.samples(self, *place))

    def rows(sample, **settings): return DataLoader(Rows(sample), 4, shuffle=True, **settings)
    def stream(samples): return DataLoader(Stream(samples), 4)
    def reseed(worker):
        get_worker_info().dataset.chance = numpy.random.default_rng(torch.initial_seed())
    def loader(path): return eval(open(path).read())
"""
CASES = {
    "rows(lambda x, i: {'x': torch.ones(2) * i, 'name': str(i)})": (True, None),
    "rows(lambda x, i: i + random.random() + numpy.random.rand() + torch.rand(1))": (True, None),
    "rows(lambda x, i: x.chance.random(), worker_init_fn=reseed)": (False, None),
    "rows(lambda x, i: numpy.random.default_rng().random())": (None, None),
    "rows(lambda x, i: len(os.pread(x.file.fileno(), i, 0)))": (True, None),
    "stream(lambda x, own, all: range(own, 200, all))": (False, None),
    "rows(lambda x, i: i + x.chance.random())": (False, "same random numbers"),
    "rows(lambda x, i: x.chance.random() + random.random())": (False, "same random numbers"),
    "rows(lambda x, i: random.random(), worker_init_fn=lambda _: random.seed(0))": (False, "same"),
    "rows(lambda x, i: x.file.seek(i) + len(x.file.read(1)))": (None, "shared one position"),
    "rows(lambda x, i: i + bool(get_worker_info()))": (False, "their values"),
    "stream(lambda x, own, all: range(200))": (False, "the same samples"),
    "stream(lambda x, own, all: (own + x.chance.random() for _ in range(99)))": (False, "epoch"),
}


@pytest.fixture
def plan_of(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(textwrap.dedent(SOURCE))

    def plan(code, **options):
        (tmp_path / "case").write_text(code)
        return make_plan(make_workload("case", {"loader": "mine.py:loader", **options}))

    return plan


def compared(old, new):
    with Trials(Listener(), Trial(least_seconds=0, precision=9)) as trials:
        for plan in (old, new) if "stream" in Path("case").read_text() else ():
            trials.run(plan.with_options(repeat=None, interval=None))  # for its length
        return compare_data(trials, old, new)


@pytest.mark.parametrize("code", CASES)
def test_harmless_workers_are_told_from_harmful_ones(plan_of, code):
    found = compared(plan_of(code), plan_of(code, dataloader="num_workers=2"))
    is_same, harm = CASES[code]
    assert (found.is_same, found.is_safe, (harm or "") in found.how) == (is_same, not harm, True), (
        found
    )


# Each edit is a flag. Between the epochs, the script's own code changes the dataset.
JOB = """
    import functools, sys, numpy, torch
    load = lambda: numpy.full((2000, 2), 255.0)
    if "cached" in sys.argv: load = functools.cache(load)
    class Rows(torch.utils.data.Dataset):
        def __len__(self): return 2000 - 100 * ("fewer" in sys.argv)
        def __getitem__(self, i):
            row = load()[i]
            row /= 255
            return row + self.epoch + i + numpy.random.rand()
    loader = torch.utils.data.DataLoader(data := Rows(), 4, shuffle=True, num_workers=1,
        persistent_workers="persistent" in sys.argv or "cached" in sys.argv)
    weights = torch.ones(2, requires_grad=True, dtype=torch.float64)
    for epoch in range(1 if "once" in sys.argv else 100):
        data.epoch = epoch * ("cached" not in sys.argv and "still" not in sys.argv)
        for batch in loader: (batch @ weights).sum().backward()
"""


@pytest.mark.parametrize(
    ("old", "new", "is_same", "how"),
    [
        ("still", "still persistent", True, "3 short epochs"),
        ("", "persistent", False, "their values, from the second epoch on"),
        ("still", "cached", False, "their values, from the second epoch on"),
        ("", "fewer", False, "475, and not 500"),
        ("once", "once again", None, "no second epoch"),
    ],
)
def test_an_edit_is_judged_with_the_scripts_own_code_between_epochs(
    tmp_path, monkeypatch, old, new, is_same, how
):
    monkeypatch.chdir(tmp_path)
    write_script(tmp_path, JOB)
    plans = [make_plan(make_workload(None, {"job": f"{PYTHON} train.py {x}"})) for x in (old, new)]
    with Trials(Listener()) as trials:
        found = trials.same_data(*map(trials.prepared, plans))
    assert (found.is_same, how in found.how) == (is_same, True), found


def epochs(*orders):
    return [Epoch(0, 0, 0, list(order), list(order), 4, True, None) for order in orders]


def test_another_shuffle_is_harmless_and_the_same_one_in_each_epoch_is_not():
    shuffled = epochs([1, 2, 3, 4], [4, 2, 1, 3])
    other, fixed = epochs([2, 1, 4, 3], [3, 2, 1, 4]), epochs(*[[1, 2, 3, 4]] * 2)
    assert judge_epochs(shuffled, other)[:3] == (False, "the batches differ in order", True)
    assert not judge_epochs(shuffled, fixed).is_safe


@pytest.mark.parametrize(
    ("ratio", "data", "must_keep_data", "verdict"),
    [
        (2, SameData(False, "other values", is_safe=False), True, "inconclusive"),
        (2, SameData(False, "other values", is_safe=False), False, "pass"),
        (2, SameData(False, "another order", is_safe=True), True, "pass"),
        (2, SameData(None, "one epoch", is_safe=True), True, "pass"),
        (0.5, SameData(False, "other values", is_safe=False), True, "regression"),
    ],
)
def test_an_edit_that_changes_the_data_does_not_pass(ratio, data, must_keep_data, verdict):
    sides = (result_of(around(rate)) for rate in (100, 100 * ratio))
    found = _with_data(judge(*sides, "unpaired", Terms(), ""), data, must_keep_data)
    assert (found.verdict, bool(found.why_inconclusive)) == (verdict, verdict == "inconclusive")
