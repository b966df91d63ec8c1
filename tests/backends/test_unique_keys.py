import random

import pytest

from dbthroughput.backends.faults import Fault
from dbthroughput.backends.support.key_filter import KeyFilter
from dbthroughput.backends.support.unique_keys import unique_batches

KEYS = [b"%06d" % number for number in range(5000)]
SHUFFLED = random.Random(0).sample(KEYS, len(KEYS))
ORDERS = {
    "ascending": KEYS,
    "shuffled": SHUFFLED,
    "two sorted runs": KEYS[::2] + KEYS[1::2],
    "ascending again": KEYS[999::-1] + KEYS[1000:],
}


def write(keys):
    """The keys that were stored, and how many were looked up."""
    store, lookups = {}, []

    def stored(key):
        lookups.append(key)
        return store.get(key)

    for batch in unique_batches([(key, b"") for key in keys], stored, "it"):
        store.update(batch)
    return list(store), len(lookups)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("first", "again"), [(0, 1), (999, 1000), (10, 5000), (3500, 4999)])
def test_a_repeat_is_found_wherever_it_is(order, first, again):
    keys = list(ORDERS[order])
    assert write(keys)[0] == keys
    keys.insert(again, keys[first])
    with pytest.raises(Fault, match=keys[first].decode()):
        write(keys)


@pytest.mark.parametrize("order", ["ascending", "shuffled"])
def test_new_keys_are_hardly_ever_looked_up(order):
    assert write(ORDERS[order])[1] <= 1


def test_the_filter_knows_every_key_and_doubts_few_others():
    keys, known = [b"%d" % number for number in range(1_000_000)], KeyFilter()
    records = [(key, b"") for key in keys]
    assert len(known.add(records)) < 100
    assert known.add(records) == keys
