"""A consumer that only sleeps."""

import time


def sleep(*batch: object) -> None:
    time.sleep(0.005)


def decode(value):
    return time.sleep(0.04) or 0


def decode_slowly(value):
    return time.sleep(0.08) or 0


def batches(path):
    while True:
        yield [decode(b"")]


def data_loader(path):
    from torch.utils.data import DataLoader

    return DataLoader(range(10_000), num_workers=2, collate_fn=decode_slowly)
