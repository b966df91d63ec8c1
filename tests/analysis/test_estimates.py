import math
import random
from itertools import combinations

import pytest

from dbthroughput.analysis import estimates
from dbthroughput.analysis.estimates import paired, unpaired

NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.1),
    "heavy tails": lambda chance: math.tan(chance.uniform(-1.55, 1.55)) / 50,
    "skewed": lambda chance: chance.expovariate(1) - math.log(2),
    "two speeds": lambda chance: chance.choice([-0.2, 0.2]) + chance.gauss(0, 0.01),
}


@pytest.mark.parametrize(("size", "rank"), [(6, 1), (8, 1), (9, 2), (10, 2), (20, 6), (100, 40)])
def test_the_sign_test_has_the_tabulated_ranks(size, rank):
    ratios = random.Random(0).sample(range(1, size + 1), size)
    assert paired(ratios)[1:] == pytest.approx((rank, size + 1 - rank))


def test_swapping_the_sides_inverts_the_estimate():
    ratios = [0.5, 0.8, 0.9, 1.1, 1.3, 4]
    ratio, low, high = paired(ratios)
    assert ratio == pytest.approx(math.sqrt(0.9 * 1.1))
    assert paired([1 / each for each in ratios]) == pytest.approx((1 / ratio, 1 / high, 1 / low))


def test_too_few_samples_give_no_interval():
    assert paired([1, 2, 3, 4, 5]) == (pytest.approx(3), None, None)
    assert unpaired([1, 1, 1], [2, 2, 2]) == (pytest.approx(2), None, None)


@pytest.mark.parametrize(
    ("old", "new", "critical_u"), [(4, 4, 0), (5, 5, 2), (5, 20, 20), (10, 10, 23), (20, 20, 127)]
)
def test_the_rank_sum_test_has_the_tabulated_ranks(old, new, critical_u):
    chance = random.Random(1)
    baseline, candidate = ([chance.uniform(1, 2) for _ in range(size)] for size in (old, new))
    ratios = sorted(theirs / ours for ours in baseline for theirs in candidate)
    expected = ratios[critical_u], ratios[-critical_u - 1]
    assert unpaired(baseline, candidate)[1:] == pytest.approx(expected)


def test_the_unpaired_interval_covers_exactly_what_theory_says():
    splits = list(combinations(range(1, 11), 5))
    found = [unpaired(split, [n for n in range(1, 11) if n not in split]) for split in splits]
    assert sum(low < 1 < high for _, low, high in found) == len(splits) - 8


def test_the_approximation_for_many_runs_agrees_with_counting(monkeypatch):
    counted = estimates._rank_sum_tail.__wrapped__(100, 120)
    monkeypatch.setattr(estimates, "_MOST_STEPS_TO_COUNT", 0)
    assert abs(estimates._rank_sum_tail.__wrapped__(100, 120) - counted) <= 1


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("size", [6, 20])
def test_both_intervals_cover_the_truth_95_times_in_100(noise, size):
    chance, trials, truth = random.Random(2), 2000, 0.9

    def draw(level):
        return [level * math.exp(NOISES[noise](chance)) for _ in range(size)]

    for estimate in (lambda: paired(draw(truth)), lambda: unpaired(draw(1), draw(truth))):
        covered = sum(low <= truth <= high for _, low, high in (estimate() for _ in range(trials)))
        assert 0.935 < covered / trials < 0.985
