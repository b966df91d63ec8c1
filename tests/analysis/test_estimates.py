import math
import random

import pytest

from dbthroughput.analysis.estimates import Total, _student, of_rate, of_totals

NOISES = {
    "normal": lambda chance: chance.gauss(0, 0.1),
    "heavy tails": lambda chance: math.tan(chance.uniform(-1.55, 1.55)) / 50,
    "skewed": lambda chance: chance.expovariate(1) - math.log(2),
    "two speeds": lambda chance: chance.choice([-0.2, 0.2]) + chance.gauss(0, 0.01),
}


def runs(*rates):
    return [Total(rate, 1) for rate in rates]


@pytest.mark.parametrize(
    ("freedom", "tabulated"), [(3, 3.182), (4, 2.776), (9, 2.262), (30, 2.042)]
)
def test_students_quantiles_are_those_of_the_tables(freedom, tabulated):
    assert _student(0.975, freedom) == pytest.approx(tabulated, rel=0.002)


@pytest.mark.parametrize("are_paired", [False, True])
def test_swapping_the_sides_inverts_the_estimate(are_paired):
    old, new = runs(10, 12, 9, 11, 8), runs(21, 18, 25, 16, 20)
    ratio, low, high = of_totals(old, new, are_paired)
    assert ratio == pytest.approx(2)
    assert low < ratio < high
    assert of_totals(new, old, are_paired) == pytest.approx((1 / ratio, 1 / high, 1 / low))


def test_too_few_runs_give_no_interval():
    assert of_rate(runs(1, 2, 3)) == (pytest.approx(2), None, None)
    assert of_rate(runs(2, 2, 2, 2)) == pytest.approx((2, 2, 2))


@pytest.mark.parametrize("noise", NOISES)
@pytest.mark.parametrize("size", [4, 6, 20])
def test_the_interval_covers_the_truth_95_times_in_100(noise, size):
    chance, trials, truth = random.Random(2), 2000, 0.9

    def draw(level):
        return runs(*(level * math.exp(NOISES[noise](chance)) for _ in range(size)))

    def covered(are_paired):
        found = (of_totals(draw(1), draw(truth), are_paired) for _ in range(trials))
        return sum(low <= truth <= high for _, low, high in found) / trials

    # Under that skew the rates have no mean, which an interval of totals pays for.
    least = 0.92 if noise == "skewed" else 0.935
    assert least < covered(are_paired=False)
    assert least < covered(are_paired=True) < 0.985
