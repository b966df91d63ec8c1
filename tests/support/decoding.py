from dbthroughput.records.batches import FirstArrays, collate
from dbthroughput.records.decoding import Decoder


def stacked(how, *values, size=None):
    """The first array's layout, and a consumer's arguments."""
    samples = Decoder(how.split("+"), None, size).samples(values, 1 << 20)
    first = FirstArrays(samples, are_resized=bool(size))
    if misfit := first.misfit():
        raise misfit
    return first.layout, collate([x.content for x in samples], (first.place, first.stacked()))
