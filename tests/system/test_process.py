from support.commands import cli

PLACES = """
from dbthroughput.system.process import stir_heap
for _ in range(40):
    stir_heap()
    print(id(bytes(3000)) % 4096)
"""


def test_stirring_moves_where_a_value_lands():
    places = cli("-c", PLACES, program="python").stdout.split()
    assert len(set(places)) > 10
