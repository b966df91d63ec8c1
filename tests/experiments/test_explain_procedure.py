"""The whole procedure of explain, on a controlled clock."""

import shlex

import pytest

from dbthroughput import Error
from dbthroughput.experiments import causes
from dbthroughput.experiments.lab import Lab
from dbthroughput.measure.subject import DataLoaderFacts
from support.commands import all_warning_codes
from support.simulation import Pace, Simulation, settings_of

TUNABLE = """
    class Plugin(Backend):
        known_options = {"pace": BackendOption(default="even", choices=("even", "odd", "best"))}

        def open_cursor(self, table):
            return Cursor.over(list)
"""


@pytest.fixture(autouse=True)
def _no_real_runs(monkeypatch, plugin):
    monkeypatch.setattr(Lab, "measure_ceilings", lambda lab: None)
    plugin("tunable", TUNABLE)


def tuned(path, seconds=60, cache="cold", cpu=1, **milliseconds):
    def model(plan):
        items = [each / 1000 for each in milliseconds[plan.workload.option["pace"]]]
        return Pace(items, cpu) if plan.workload.cache == "cold" else Pace([x * cpu for x in items])

    simulation = Simulation(model, seconds)
    return simulation.explain(path, type="tunable", cache=cache), simulation


def test_a_backends_option_becomes_advice_and_a_hanging_trial_is_cut_off(minidb):
    found, _ = tuned(minidb, even=[4] * 20, odd=[1e6], best=[1] * 20)
    (advice,) = found.advice
    assert (advice.change, advice.cause) == ("--option pace=best", "backend-option")
    assert (advice.speedup, advice.low, advice.high) == pytest.approx((4, 4, 4))
    assert "--candidate-args '--option pace=best'" in advice.command
    assert found.untested[0].what == "--option pace=odd"
    assert "it hung" in found.untested[0].reason


def test_cold_advice_holds_for_a_whole_pass(minidb):
    # "odd" is far ahead for most of a pass, and behind at its end.
    paces = {"even": [4] * 40, "odd": [0.5] * 30 + [30] * 10, "best": [0.5] * 40}
    found, _ = tuned(minidb, cpu=0.1, **paces)
    assert [(x.change, round(x.speedup, 6)) for x in found.advice] == [("--option pace=best", 8)]
    assert "--passes 1" in found.advice[0].command
    assert {x.change: round(x.screened, 2) for x in found.trials}[
        "--option pace=odd"
    ] == 0.51  # 160 ms over 315
    assert (found.bottleneck, found.epoch, found.result.workload.passes) == ("storage", "first", 1)


def test_a_slow_cold_pass_is_stopped_and_the_gain_is_a_lower_bound(minidb):
    found, _ = tuned(minidb, cpu=0.1, even=[100] * 1000, odd=[200] * 1000, best=[1] * 1000)
    (advice,) = found.advice
    assert advice.at_least
    assert 2 < advice.low < 100


@pytest.mark.parametrize("seconds", [2, 10, 60])
def test_the_budget_is_kept(seconds, minidb):
    found, simulation = tuned(minidb, seconds, even=[4] * 20, odd=[3] * 20, best=[1] * 20)
    assert simulation.now <= 1.1 * seconds
    assert bool(found.advice) == (seconds > 2)
    assert any("raise --budget" in x.reason for x in found.untested) == (seconds == 2)


def test_a_first_run_that_cannot_fit_is_an_error(minidb):
    with pytest.raises(Error, match="not even one run fits"):
        tuned(minidb, even=[1e6])


def test_pairs_alternate(minidb):
    _, simulation = tuned(minidb, cpu=0.1, even=[4] * 40, odd=[9] * 40, best=[1] * 40)
    paces = [plan.workload.option["pace"] for plan in simulation.plans[-20:]]
    assert paces == ["even", "best", "best", "even"] * 5


def data_loader(
    making, handoff=0, collate=0, batches=100_000, start=0, kind="map", shuffles=False, **defaults
):
    """A batch takes a worker `making` seconds, and the main process `handoff`."""

    def model(plan):
        if not plan.workload.loader:
            return Pace([0.001] * 500)
        settings = {"num_workers": 1, "persistent_workers": False} | defaults | settings_of(plan)
        workers, count = settings["num_workers"], batches
        count *= max(1, workers) if kind == "iterable" else 1
        facts = DataLoaderFacts(
            **settings | {"prefetch_factor": 2 if workers else None},
            shuffles=shuffles,
            batches=None if kind == "iterable" else count,
            dataset=kind,
        )
        passing = handoff if workers and not plan.trial.drops_batches else 0
        each = max(making / min(max(workers, 1), 2), passing)
        return Pace([each] * count, 0, start * bool(workers), collate, making, facts)

    return Simulation(model)


@pytest.mark.parametrize(
    ("simulation", "milliseconds", "advice"),
    [
        (data_loader(0.02), [0, 20, 0, 0], ("num_workers=2", "too-few-workers", 2)),
        (data_loader(0.02, collate=0.75), [0, 5, 15, 0], ("num_workers=2", "too-few-workers", 2)),
        (data_loader(0.004, handoff=0.02), [0, 4, 0, 16], ("num_workers=0", "costly-handoff", 5)),
    ],
    ids=["dataset", "collate", "handoff"],
)
def test_a_loaders_stages_and_the_change_that_helps(simulation, milliseconds, advice, minidb):
    found = simulation.explain(minidb, 1e6, loader="m:f", cache="warm")
    assert list(found.stages) == ["storage", "dataset", "collate", "handoff"]
    assert [1000 * x for x in found.stages.values()] == pytest.approx(milliseconds, abs=1e-4)
    assert [(x.change, x.cause, round(x.speedup, 6)) for x in found.advice] == [advice]
    assert f"--dataloader {advice[0]}" in shlex.split(found.advice[0].command)
    assert (found.advice[0].on_first_records, found.supply.keeps_up) == (True, False)


@pytest.mark.parametrize(("persists", "bottleneck"), [(False, "handoff"), (True, "dataset")])
def test_a_slow_start_counts_as_often_as_in_a_job(persists, bottleneck, minidb):
    simulation = data_loader(0.008, batches=50, start=1, persistent_workers=persists)
    found = simulation.explain(minidb, loader="m:f", cache="warm")
    assert (found.bottleneck, found.result.starts_after_first_batch) == (bottleneck, persists)
    assert ("slow-start" in all_warning_codes(found)) == persists


def test_workers_that_persist_are_never_advised(minidb):
    """They would miss whatever a script does to its dataset between epochs."""
    found = data_loader(0.02, batches=10, start=0.5).explain(minidb, loader="m:f", cache="warm")
    assert found.trials
    assert not [each for each in found.trials if "persistent_workers=True" in each.change]


def test_workers_that_only_repeat_a_stream_are_not_advised(minidb):
    found = data_loader(0.02, batches=10, kind="iterable").explain(minidb, loader="m:f")
    assert [x.reason for x in found.untested if x.what == "num_workers=2"] == [
        "a pass has 20 samples, and not 10"
    ]
    assert (found.advice, "same-samples" in all_warning_codes(found)) == ((), True)


def test_a_new_cause_is_one_file(minidb, tmp_path, monkeypatch):
    (tmp_path / "one_seed.py").write_text(
        "from dbthroughput.experiments.causes import with_options\n"
        "applies = lambda evidence: True\n"
        "changes = lambda evidence: [with_options(evidence, 'latency', latency=True)]"
    )
    monkeypatch.setattr(causes, "__path__", [str(tmp_path)])
    simulation = Simulation(lambda plan: Pace([0.001 if plan.workload.latency else 0.003] * 9))
    (advice,) = simulation.explain(minidb, cache="cold").advice
    assert (advice.cause, advice.change, round(advice.speedup, 6)) == ("one-seed", "--latency", 3)


def test_an_epoch_has_the_start_that_its_runs_left_out(minidb):
    simulation = data_loader(0.008, batches=5000, start=1, shuffles=True)
    result = simulation.explain(minidb, loader="m:f", cache="warm").result
    assert result.starts_after_first_batch
    assert result.summary.epoch_seconds == pytest.approx(41, abs=0.01)


def test_a_slow_start_of_workers_that_persist_hides_no_gain(minidb):
    simulation = data_loader(0.008, batches=50, start=1, persistent_workers=True)
    found = simulation.explain(minidb, loader="m:f", cache="warm")
    assert [(x.change, round(x.speedup, 6)) for x in found.advice] == [("num_workers=2", 2)]
