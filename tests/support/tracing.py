"""Shows which records a run read: each has a size of its own, and each interval is one item."""

from collections import defaultdict

from dbthroughput import run

KEY_SIZE = 9


def sized_records(count=60):
    """Record i has KEY_SIZE + i + 1 bytes. Images and labels alternate."""
    kinds = [b"image", b"label"]
    return [(b"%b-%03d" % (kinds[index % 2], index), bytes(index + 1)) for index in range(count)]


def numbers(records):
    return [len(value) - 1 for _, value in records]


def reads_in(document):
    """The numbers of the records that each reader read, in order; readers in order too."""
    reads = defaultdict(list)
    for interval in document["runs"][0]["intervals"]:
        assert interval["items"] == 1
        reads[interval["worker"], interval["thread"]].append(interval["bytes"] - KEY_SIZE - 1)
    return [reads[reader] for reader in sorted(reads)]


def trace(path, **options):
    return reads_in(run(path, report_interval=1, **{"passes": 1} | options).to_dict())


def joined(lists):
    return [item for each in lists for item in each]
