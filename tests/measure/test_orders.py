from collections import Counter
from itertools import pairwise
from statistics import correlation

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dbthroughput.measure.compiled.orders import ORDERS

seeds = st.integers(0, 2**64 - 1)


def assert_fits(counts, weights):
    """Chi-squared, within five standard deviations."""
    scale = sum(counts) / sum(weights)
    misfit = sum((c - w * scale) ** 2 / (w * scale) for c, w in zip(counts, weights, strict=True))
    assert misfit < len(counts) + 5 * (2 * len(counts)) ** 0.5


@given(st.integers(1, 5000), seeds, st.integers(0, 10**6))
def test_a_shuffle_has_each_record_once(size, seed, number):
    assert sorted(ORDERS["shuffle"](size, seed).records(number)) == list(range(size))


@pytest.mark.parametrize("size", [4, 5])
def test_every_permutation_of_a_few_records_occurs(size):
    order = ORDERS["shuffle"](size, 0)
    assert len({tuple(order.records(number)) for number in range(5000)}) == {4: 24, 5: 120}[size]


@pytest.mark.parametrize("size", [1000, 100_000])
def test_a_shuffle_keeps_no_locality(size):
    records = ORDERS["shuffle"](size, 1).records(0)
    assert abs(correlation(records, range(size))) < 5 / size**0.5
    jumps = Counter((after - before) % size * 20 // size for before, after in pairwise(records))
    assert_fits([jumps[bucket] for bucket in range(20)], [1] * 20)


@given(st.integers(1, 2000), st.integers(1, 300), seeds, st.integers(0, 10**6))
def test_blocks_have_each_record_once_among_its_neighbours(size, block, seed, number):
    records = ORDERS["blocks"](size, seed, block).records(number)
    assert sorted(records) == list(range(size))
    assert all(after == before + 1 for before, after in pairwise(records) if after % block)


def test_blocks_come_in_every_order_the_short_one_too():
    order = ORDERS["blocks"](7, 0, 2)
    assert len({tuple(order.records(number)) for number in range(1000)}) == 24


def draws(name, size, passes):
    order = ORDERS[name](size, 3)
    return Counter(record for number in range(passes) for record in order.records(number))


def test_random_is_uniform_and_repeats():
    counts = draws("random", 200, 500)
    assert_fits([counts[record] for record in range(200)], [1] * 200)
    assert 6000 < len(draws("random", 10_000, 1)) < 6600  # 1 - 1/e of them


@pytest.mark.parametrize("size", [1, 2, 50])
def test_zipf_has_the_exponent_0_99(size):
    counts = sorted(draws("zipf", size, 4_000_000 // 50).values(), reverse=True)
    assert_fits(counts, [rank**-0.99 for rank in range(1, size + 1)])


def test_popular_records_are_scattered():
    popular = [record for record, _ in draws("zipf", 10_000, 5).most_common(20)]
    assert max(popular) - min(popular) > 5000
